"""Vector envs in each autoreset mode, and tensor envs."""

import warnings
from dataclasses import replace
from itertools import product

import gymnasium as gym
import numpy as np
import pytest
import torch

from rl_runner import Callback, InputError, RunError, TrainConfig, load, load_config, train
from rl_runner.api.agent import Agent
from rl_runner.envs import classic_tensors
from tests.conftest import RunFiles
from tests.envs import batched_envs
from tests.envs.batched_envs import LIMIT, Ladders, TensorLadder
from tests.experiment.interruptions import outcome_of, train_through, train_until
from tests.manual import example
from tests.quick import named
from tests.training.watching import joined, watch

pytestmark = pytest.mark.usefixtures("workdir")

MODES = ["NextStep", "SameStep", "Disabled"]
FORMS = {
    "tensors": ("TensorLadder", {}),
    "wrapped NextStep": ("synced", {"wrapped": True}),
    "misdeclared": ("Ladders", {"mode": "SameStep", "says": "NextStep"}),
    **{f"own {mode}": ("Ladders", {"mode": mode}) for mode in MODES},
}


def config(name, env=(), algo="dqn", settings=(), **fields):
    own = {"num_steps": 8} if algo == "a2c" else {"learning_starts": 30, "batch_size": 16}
    return TrainConfig(
        algo=algo,
        algo_kwargs={"hidden_sizes": [8], **own, **dict(settings)},
        env_id=f"{batched_envs.__name__}:{name}",
        env_kwargs=dict(env),
        **{"num_envs": 3, "total_timesteps": 240, "eval_interval": 0, "eval_episodes": 4} | fields,
    )


@pytest.mark.parametrize(
    ("algo", "in_processes"), named(product(["dqn", "a2c"], [False, True]), quick=[("dqn", False)])
)
def test_plain_envs_workers_and_every_autoreset_mode_store_the_same_transitions(algo, in_processes):
    def stored(name, env=(), **fields):
        run = RunFiles(train(config(name, env, algo, **fields)).run_dir)
        arrays = run.checkpoint()["trainer"]["store"]["columns"]
        lists = {key: part.tolist() for key, part in arrays.items()}
        return lists, run.weights(), outcome_of(run)["rows"], run.values("eval_return_mean")

    plain = stored("Ladder")
    assert len(plain[2]) > 40
    if in_processes:
        assert stored("Ladder", env_workers=2) == plain
        assert stored("synced", {"processes": True}) == plain
        return
    assert stored("synced", {"mode": "SameStep", "wrapped": True}) == plain
    for mode in MODES:
        assert stored("synced", {"mode": mode}) == plain


BY_PRIORITY = {"prioritized": True, "n_step": 2}


@pytest.mark.parametrize(
    ("form", "settings"),
    named(
        product(FORMS, [{}, BY_PRIORITY]),
        quick=[*product(FORMS, [{}]), ("own NextStep", BY_PRIORITY)],
    ),
)
def test_replay_gives_only_true_transitions(form, settings):
    seen = watch(Agent(config(*FORMS[form], settings={"gamma": 0.5, **settings}, preset="paper")))
    batch = joined(seen.batches)
    (height, age), (next_height, next_age) = batch.observations.T, batch.next_observations.T
    assert (height < 3).all() and (age < LIMIT).all()  # noqa: PT018
    steps = next_age - age
    assert set(steps.tolist()) == {1, settings.get("n_step", 1)}
    assert batch.discounts.equal(0.5**steps * (next_height < 3))
    assert batch.rewards.equal((height + batch.actions + (steps - 1) * next_height / 2) / 4)
    assert (next_age == LIMIT).any() and (next_height == 3).any()  # noqa: PT018
    episodes = [row for row in seen.rows if "episode_return" in row]
    assert {row["episode_length"] for row in episodes} == {2, 3, 4, 5}
    assert {row["episode_return"] for row in episodes if row["episode_length"] == 2} == {1.25}
    assert form == "tensors" or {row["is_success"] for row in episodes} == {0, 1}


@pytest.mark.parametrize("form", named(FORMS, quick=["tensors", "own NextStep", "own SameStep"]))
def test_rollouts_hold_only_true_transitions(form):
    batches = watch(Agent(config(*FORMS[form], "a2c", {"gamma": 0}, preset="paper"))).batches
    batch = joined(batches)
    assert {len(each.actions) for each in batches} == {24}
    if batch.valid is not None:
        assert not batch.advantages[~batch.valid].any()
        batch = batch.select(batch.valid.nonzero().squeeze(1))
    assert (batch.observations < torch.tensor([3, LIMIT])).all()
    torch.testing.assert_close(batch.returns, (batch.observations[:, 0] + batch.actions) / 4)


@pytest.mark.parametrize("form", FORMS)
def test_evaluation_counts_whole_episodes_and_cuts_long_ones(form):
    agent = Agent(config(*FORMS[form], preset="paper", eval_episodes=7))
    *_, bias = agent.algorithm.network.parameters()
    bias.detach().copy_(torch.tensor([0.0, 99.0]))  # it climbs: 2/4 + 3/4, from 0 also 1/4
    metrics = agent.evaluate()
    assert metrics["eval_episodes"] == 7
    assert 2 < metrics["eval_length_mean"] < 3
    assert metrics["eval_return_mean"] == pytest.approx(0.75 + metrics["eval_length_mean"] / 4)
    cut = Agent(config(*FORMS[form], eval_max_steps=1)).evaluate()
    assert (cut["eval_episodes_cut"], cut["eval_length_mean"]) == (4, 1)


class Curriculum(Callback):
    def on_collect_end(self, progress, result):
        if progress.global_step == 72:
            progress.set_env_attr("top", 2)


@pytest.mark.parametrize(
    ("name", "algo", "native"),
    named(
        [
            ("SavedLadders", "dqn", False),
            ("SavedLadders", "a2c", False),
            ("TensorLadder", "dqn", False),
            ("TensorLadder", "a2c", True),
        ],
        quick=[("SavedLadders", "dqn", False), ("TensorLadder", "dqn", False)],
    ),
)
def test_it_resumes_exactly_with_a_curriculum(name, algo, native):
    callbacks = [{"class": f"{__name__}:Curriculum"}]
    straight = config(name, (), algo, compile=native, callbacks=callbacks, run_dir="straight")
    stopped = replace(straight, run_dir="stopped")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        train(straight)
        for step in (51, 72, 123):
            train_until(stopped, step)
        run = train_through(stopped)
    assert [resume["exact"] for resume in run.record["resumes"]] == [True] * 3
    assert outcome_of(run) == outcome_of(RunFiles("straight"))
    assert 1 in run.values("episode_length")
    assert load("stopped").evaluate().items() <= run.record["metrics"].items()


@pytest.mark.parametrize("name", ["DictLadders", "saved_by_a_wrapper"])
def test_a_resume_that_is_exact_is_called_so(name):
    straight = config(name, (), "a2c", total_timesteps=72, log_info=["is_success"])
    train_until(stopped := replace(straight, run_dir="stopped"), 27)
    run = train_through(stopped)
    assert run.record["resumes"][0]["inexact_because"] == []
    whole = RunFiles(train(straight).run_dir)
    assert (run.weights(), outcome_of(run)["rows"]) == (whole.weights(), outcome_of(whole)["rows"])


def test_a_vector_env_that_cannot_save_itself_says_so():
    train_until(unsaved := config("Ladders", run_dir="run"), 51)
    with pytest.warns(UserWarning, match="not exact: the vector env does not save itself"):
        assert train(unsaved).metrics["global_step"] == 240


def test_a_curriculum_reaches_the_envs_inside_gymnasiums_vector_env():
    run = RunFiles(train(config("synced"), [Curriculum()]).run_dir)
    assert 1 in run.values("episode_length")


def test_scores_are_taken_below_a_vector_envs_wrappers():
    wrapper = {"class": "gymnasium.wrappers.vector:ClipReward", "kwargs": {"max_reward": 0.125}}
    seen = watch(Agent(config("Ladders", {"wrappers": {"custom": [wrapper]}}, preset="paper")))
    assert joined(seen.batches).rewards.max() == 0.125
    assert max(row.get("episode_return", 0) for row in seen.rows) >= 1.25
    assert seen.result.metrics["eval_return_mean"] <= 0.125 * LIMIT  # as with plain envs


@pytest.mark.parametrize("way", ["no info", "shared info", "listed infos"])
def test_odd_infos_and_an_env_that_writes_to_its_actions_do_no_harm(way):
    seen = watch(Agent(config("Odd", {"way": way})))
    assert set(joined(seen.batches).actions.tolist()) == {0, 1}
    assert ("eval_success_rate" in seen.result.metrics) == (way != "no info")


def test_a_vector_env_that_ignores_the_reset_mask_is_named():
    with pytest.raises(RunError, match="reset_mask"):
        train(config("Odd", {"way": "resets all"}))


@pytest.mark.parametrize(
    "given",
    [
        lambda: Ladders(3),
        TensorLadder,
        lambda: TensorLadder,
        lambda: lambda num_envs: Ladders(num_envs),
    ],
)
def test_a_batched_env_can_be_passed_in_python(given):
    assert (
        train(replace(config("Ladder"), env_id="<env>"), env=given()).metrics["eval_episodes"] == 4
    )


def test_an_autoreset_mode_that_is_wrongly_declared_is_named():
    with pytest.raises(RunError, match="autoreset_mode"):
        train(config("Ladders", {"mode": "NextStep", "says": "SameStep"}))


@pytest.mark.parametrize(
    ("name", "env", "fields", "named"),
    [
        ("Ladders", {}, {"env_workers": 1}, "env_workers=1 is for plain envs"),
        ("Ladder", {}, {"vectorized": True}, "no vector entry point"),
        ("TensorLadder", {"wrappers": {"custom": [{"class": "a:B"}]}}, {}, "cannot wrap"),
        ("TensorLadder", {"tpo": 2}, {}, "Did you mean env.top"),
        ("Unfinished", {"size": 3}, {}, "env.size is not an argument"),
        ("Ladders", {"max_episode_steps": 2}, {}, "keeps its own time limit"),
        ("Odd", {"way": "four values"}, {}, "step returns 4 values"),
        ("Unfinished", {}, {}, "lacks the method start"),
        ("Faulty", {"fault": "rewards"}, {}, r"rewards as a tensor of the shape \[3\]"),
        ("Faulty", {"fault": "dtype"}, {}, r"height: float32 \[3\].*height: int64 \[3\]"),
        ("Faulty", {"fault": "values"}, {}, r"\(state, rewards, terminated\)"),
        ("Faulty", {"fault": "observation"}, {}, r"It has the shape \(1,\)"),
    ],
)
def test_what_cannot_work_is_refused_by_name(name, env, fields, named):
    with pytest.raises(InputError, match=named):
        Agent(config(name, env, **fields))


@pytest.mark.slow
def test_a_tensor_env_that_cannot_be_traced_runs_eagerly_beside_native_updates():
    with pytest.warns(
        UserWarning, match="tensor env is not compiled.*reads a tensor's value.*batched_envs.py"
    ):
        run = RunFiles(train(config("Faulty", {"fault": "branch"}, "a2c", compile=True)).run_dir)
    assert run.checkpoint()["native"]["obstacle"] is None
    eager = RunFiles(train(config("TensorLadder", (), "a2c", compile=False)).run_dir)
    torch.testing.assert_close(run.checkpoint()["policy"], eager.checkpoint()["policy"])


def test_vectorized_takes_the_vector_entry_point_and_video_is_refused(cli):
    run = cli.train("algo=a2c env=cartpole vectorized=true total_timesteps=400 run_dir=run")
    assert (
        len(run.checkpoint()["trainer"]["source"]["collector"]["envs"])
        == 1
        < run.config["num_envs"]
    )
    assert run.values("episode_return") == run.values("episode_length") != []
    assert "env.evaluation.id" in cli.refusal("mode=eval run_dir=run video=true")


def test_the_manuals_tensor_env_trains(cli, module):
    module("my_envs", example("batched-envs", "class Walk"))
    line = example("batched-envs", "my_envs:Walk", "sh").removeprefix("python -m rl_runner")
    assert cli.small(f"{line} total_timesteps=64").result["metrics"]["eval_episodes"] == 1


@pytest.mark.parametrize("name", ["CartPole", "Pendulum"])
def test_the_examples_match_gymnasiums_step_for_step(name):
    ours, theirs = getattr(classic_tensors, name)(), gym.make(f"{name}-v1")
    assert (ours.observation_space, ours.action_space) == (
        theirs.observation_space,
        theirs.action_space,
    )
    assert ours.max_episode_steps == theirs.spec.max_episode_steps
    theirs.action_space.seed(0)
    theirs.reset(seed=0)
    endings = 0
    for _ in range(1000):
        state = torch.tensor(np.array([theirs.unwrapped.state]), dtype=torch.float32)
        state = state if name == "CartPole" else {"angle": state[:, 0], "spin": state[:, 1]}
        action = theirs.action_space.sample()
        observation, reward, terminated, truncated, _ = theirs.step(action)
        state, *outcome = ours.transition(state, torch.tensor(np.array([action])), None)
        np.testing.assert_allclose(ours.observe(state)[0], observation, atol=2e-5)
        assert [each.item() for each in outcome] == [pytest.approx(reward, abs=1e-4), terminated]
        if terminated or truncated:
            endings += 1
            theirs.reset()
    assert endings >= 5
    starts = ours.observe(
        ours.start(torch.rand(9000, ours.noise_size, generator=torch.manual_seed(0)))
    )
    expected = np.array([theirs.reset()[0] for _ in range(2000)])
    for statistic in (np.min, np.max, np.std):
        np.testing.assert_allclose(statistic(starts.numpy(), 0), statistic(expected, 0), rtol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "env", "goal"),
    [
        ("ppo", "cartpole", 475),
        ("dqn", "cartpole", 475),
        ("sac", "pendulum", -180),
        ("td3", "pendulum", -180),
    ],
)
def test_agents_of_the_examples_meet_the_goals_on_gymnasiums_own(algo, env, goal):
    words = (f"algo={algo}", f"env={env}_tensor", "eval_episodes=50", "eval_interval=0")
    scores = [
        train(load_config(*words, f"seed={n}")).metrics["eval_return_mean"] for n in (1, 2, 3)
    ]
    print(scores)
    assert np.median(scores) >= goal
