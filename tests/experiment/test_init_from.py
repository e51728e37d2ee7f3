"""A new run that starts from another's weights."""

import shutil
from dataclasses import replace

import pytest
import torch

from rl_runner import InputError, load, load_config, train
from rl_runner.api.agent import Agent
from rl_runner.training.collector import Collector
from tests.analysis.synthetic import read_table, write_run
from tests.experiment.interruptions import outcome_of, train_through, train_until, walk_config
from tests.quick import named
from tests.tiny_envs import ALGORITHMS

pytestmark = pytest.mark.usefixtures("workdir")


def child(algo, source="parent", settings=(), **fields):
    return walk_config(algo, "child", settings, init_from=source, seed=7, **fields)


@pytest.mark.parametrize("algo", named(ALGORITHMS, quick=["sac"]))
def test_it_takes_the_networks_and_starts_all_else_afresh(algo):
    saved = train_through(walk_config(algo, "parent")).checkpoint()
    algorithm, parts = Agent(child(algo)).algorithm, saved["trainer"]["algorithm"]
    in_new_envs = saved["policy"] | {"preprocessor.moments.goes_on": torch.tensor(False)}
    torch.testing.assert_close(algorithm.policy.state_dict(), in_new_envs, rtol=0, atol=0)
    state = algorithm.state_dict()
    for name in {"critic", "target", "log_alpha"} & parts.keys():
        torch.testing.assert_close(state[name], parts[name], rtol=0, atol=0)
    assert algorithm.gradient_steps == 0
    assert not any(state[name]["square"].any() for name in state if name.endswith("optimizer"))


def test_from_a_policy_alone_the_target_follows_it(finished):
    dqn = Agent(child("dqn", "run/checkpoints/best.pt")).algorithm
    best = load("run/checkpoints/best.pt").algorithm.network.state_dict()
    torch.testing.assert_close((dqn.network.state_dict(), dqn.target.state_dict()), (best, best))


def test_the_scale_of_rewards_is_taken_over():
    before = train_through(walk_config("a2c", "parent")).checkpoint()["trainer"]["picker"]
    after = train_through(child("a2c")).checkpoint()["trainer"]["picker"]
    assert after["scaler"]["moments"]["count"] == pytest.approx(
        before["scaler"]["moments"]["count"] + 96
    )


@pytest.mark.parametrize(
    ("algo", "quiet"), [("dqn", {"epsilon_end": 0}), ("td3", {"exploration_noise": 0})]
)
def test_it_collects_with_that_policy_from_the_first_step(algo, quiet, monkeypatch):
    train(walk_config(algo, "parent", {"normalize_observations": False}))
    parent, step, agree = load("parent"), Collector.step, []

    def watched(collector, actions):
        agree.append(actions == pytest.approx(parent.predict(collector.observations)))
        return step(collector, actions)

    monkeypatch.setattr(Collector, "step", watched)
    train(child(algo, settings=quiet | {"normalize_observations": False, "learning_starts": 96}))
    assert agree == [True] * 24


def test_it_names_its_parent_and_resumes_without_it(finished):
    straight = train_through(replace(child("dqn", "run"), run_dir="straight"))
    train_until(child("dqn", "run"), 52)
    shutil.rmtree("run")
    run = train_through(child("dqn", "run"))
    assert outcome_of(run) == outcome_of(straight)
    assert run.record["parent"] == {
        "checkpoint": str(finished.path / "checkpoints/last.pt"),
        "global_step": 96,
    }


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (
            {"settings": {"hidden_sizes": [9]}},
            r"layers.0.weight is of the shape \[2, 8\].*hidden_sizes",
        ),
        pytest.param(
            {"settings": {"layer_norm": True}}, "norms.0.weight is absent", marks=pytest.mark.slow
        ),
        pytest.param(
            {"settings": {"activation": "tanh"}},
            r"algo.activation \('silu' -> 'tanh'\)",
            marks=pytest.mark.slow,
        ),
        ({"env_id": "CartPole-v1", "env_kwargs": {}}, "trained with the observation space"),
        pytest.param(
            {"source": "nowhere"}, "no run folder or checkpoint nowhere", marks=pytest.mark.slow
        ),
    ],
)
def test_what_does_not_fit_is_refused_by_name(finished, workdir, changes, cause):
    with pytest.raises(InputError, match=f"init_from: .*{cause}"):
        train(child("dqn", **{"source": "run"} | changes))
    assert not (workdir / "child").exists()


@pytest.mark.slow
def test_seeds_that_each_have_a_parent_of_their_own_are_one_group(cli, workdir):
    for seed in (1, 2):
        write_run(workdir / f"run{seed}", 1, seed, keys={"init_from": f"first/ppo-seed{seed}"})
    cli("report run_dir=.")
    assert [row["seeds"] for row in read_table(workdir)] == ["2"]


@pytest.mark.scores
@pytest.mark.parametrize("seed", [1, 2, 3])
def test_sac_fine_tuned_at_another_gravity_is_ahead_after_1000_steps(seed):
    def score(*words):
        config = load_config("algo=sac", "env=pendulum", f"seed={seed}", "eval_interval=0", *words)
        return train(config).metrics["eval_return_mean"]

    score("run_dir=parent")
    short = ("env.g=12", "total_timesteps=1000", "algo.learning_starts=200")
    tuned, scratch = score(*short, "init_from=parent"), score(*short)
    print(f"fine-tuned {tuned:.0f}, from scratch {scratch:.0f}")
    assert tuned > scratch
