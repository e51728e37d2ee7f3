"""`exact: true` is never false, and where a resume may not be exact, run.json says why."""

import itertools
import json
import re
import warnings

import pytest
import torch

from rl_runner import algorithms, train
from rl_runner.envs.episodes import ScoreKeeper
from rl_runner.envs.restoring import tracking
from rl_runner.experiment import exactness
from rl_runner.system.object_graph import fingerprint, walk
from rl_runner.system.signals import Stopped
from tests.conftest import RunFiles
from tests.experiment.interruptions import signal_at, train_through, train_until, walk_config
from tests.quick import named
from tests.resume.envs import Walk

pytestmark = pytest.mark.usefixtures("workdir")

ENVS = "tests.experiment.stateful_envs"


@pytest.fixture
def long_run(monkeypatch):
    """Only the last two episodes are played again."""
    monkeypatch.setattr(tracking, "_LEAST_STEPS_IN_A_STRETCH", 1)


def resumed(config):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        run = train_through(config)
    doubts = "; ".join(run.record["resumes"][-1]["inexact_because"])
    assert run.record["exact"] == (not doubts)
    assert any("not exact" in str(warning.message) for warning in caught) == bool(doubts)
    return run, doubts


def claims(stops, algo="a2c", algo_kwargs=(), **fields):
    """For each stop: the doubts, and whether the run ended with the straight one's weights."""
    fields = {"num_envs": 1, "eval_interval": 0, "eval_episodes": 1} | fields
    straight = train_through(walk_config(algo, "straight", algo_kwargs, **fields)).weights()
    for stop in stops:
        config = walk_config(algo, f"run{stop}", algo_kwargs, **fields)
        train_until(config, stop)
        run, doubts = resumed(config)
        yield doubts, run.weights() == straight


@pytest.mark.slow
@pytest.mark.usefixtures("long_run")
def test_a_generator_is_found_wherever_the_env_keeps_it():
    assert list(claims([3, 52], env_id=f"{ENVS}:WithDeepGenerator")) == [("", True)] * 2


@pytest.mark.slow
@pytest.mark.usefixtures("long_run")
def test_a_number_that_an_episode_hands_on_to_the_next_comes_back():
    assert list(claims([52, 70], env_id=f"{ENVS}:HandingOn")) == [("", True)] * 2


@pytest.mark.usefixtures("long_run")
@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"env_id": f"{ENVS}:GettingHarder"}, "env.episodes came out otherwise"),
        pytest.param(
            {"env_id": f"{ENVS}:WithSimulator"},
            "env.simulator lasts across episodes",
            marks=pytest.mark.slow,
        ),
        ({"env_id": f"{ENVS}:WithGlobalGenerator"}, "1 of 1 envs did not play"),
        pytest.param(
            {
                "env_kwargs": {
                    "training": {
                        "wrappers": {"custom": [{"class": "gymnasium.wrappers:NormalizeReward"}]}
                    }
                }
            },
            "1 of 1 envs did not play",
            marks=pytest.mark.slow,
        ),
    ],
    ids=["a counter", "a simulator", "a global generator", "running statistics"],
)
def test_state_that_lasts_across_episodes_shows(fields, cause):
    ((doubts, _),) = claims([52], **fields)
    assert cause in doubts


@pytest.mark.slow
def test_a_short_run_is_played_again_from_its_seed_so_any_such_state_comes_back():
    assert list(claims([52], env_id=f"{ENVS}:GettingHarder")) == [("", True)]


@pytest.mark.slow
def test_resuming_a_long_run_plays_only_its_latest_games_again(monkeypatch):
    fields = {"total_timesteps": 5000, "num_envs": 1, "preset": "paper"}  # with no glance at it
    config = walk_config("a2c", "run", {"num_steps": 500}, **fields)
    train_until(config, 4999)
    step, steps = ScoreKeeper.step, []  # to replace a method of the env would be an edit
    monkeypatch.setattr(
        ScoreKeeper,
        "step",
        lambda env, action: steps.append(env.unwrapped.role) or step(env, action),
    )
    assert resumed(config)[1] == ""
    assert 500 <= steps.count("training") <= 2 * (500 + 13)


def test_state_that_an_algorithm_keeps_in_a_private_attribute_shows(register):
    class Secretive(algorithms.DQN):
        def update(self, batch):
            self._updates = getattr(self, "_updates", 0) + 1
            return super().update(batch)

    register(Secretive)
    ((doubts, _),) = claims([52], "mine")
    assert "algorithm's _updates may not be as it was" in doubts


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("(network|optimizer)", lambda a: next(a.network.parameters()).requires_grad_(False)),
        ("penalty", lambda a: setattr(a, "penalty", torch.cos)),
        ("rates", lambda a: next(a.rates)),
    ],
)
def test_a_switch_that_an_algorithm_threw_once_shows(register, name, change):
    class Switching(algorithms.DQN):
        def build(self):
            self.is_late, self.penalty, self.rates = False, torch.sin, itertools.cycle([1, 2])
            return super().build()

        def advance(self, env_steps, progress):
            super().advance(env_steps, progress)
            if env_steps > 20 and not self.is_late:
                self.is_late = True
                change(self)

    register(Switching)
    ((doubts, _),) = claims([52], "mine")
    assert re.search(f"algorithm's .*{name}.* may not be as it was", doubts)


def test_a_dict_that_other_code_holds_too_is_restored_in_place():
    algorithm = algorithms.DQN(Walk.observation_space, Walk().action_space)
    algorithm.shared = shared = {"weights": (inner := [1])}
    state = algorithm.state_dict()
    inner.append(2)
    algorithm.load_state_dict(state)
    assert (algorithm.shared is shared, shared["weights"] is inner, inner) == (True, True, [1])


def test_a_set_is_the_same_in_whatever_order_it_lies():
    one, other = set(), set()
    members = [(number,) for number in range(50)]
    one.update(members), other.update([*reversed(members), *range(999)])
    other -= set(range(999))
    assert list(one) != list(other)
    assert fingerprint(walk({"a": one})) == fingerprint(walk({"a": other}))


@pytest.mark.parametrize(
    ("section", "name"),
    named([("versions", "torch"), ("machine", "cpu")], quick=[("versions", "torch")]),
)
def test_other_libraries_or_another_cpu_may_round_otherwise(stopped, section, name):
    record = stopped.record
    record[section][name] = "another"
    (stopped.path / "run.json").write_text(json.dumps(record))
    assert f"rounding may differ with {name} 'another' ->" in resumed(walk_config("dqn", "run"))[1]


def test_a_run_on_a_gpu_is_never_called_exact(stopped, monkeypatch):
    doubts_about = exactness._about_rounding

    def on_a_gpu(run, changes):
        with monkeypatch.context() as patch:
            patch.setitem(vars(run.config), "device", "cuda")
            return list(doubts_about(run, changes))

    monkeypatch.setattr(exactness, "_about_rounding", on_a_gpu)
    assert "a GPU does not repeat" in resumed(walk_config("dqn", "run"))[1]


@pytest.mark.slow
def test_a_gpus_generator_is_seeded_saved_and_put_back(monkeypatch):
    """A generator of the CPU stands in for it."""
    gpu = torch.Generator()
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_rng_state", gpu.get_state)
    monkeypatch.setattr(torch.cuda, "set_rng_state", gpu.set_state)
    monkeypatch.setattr(torch.cuda, "manual_seed", gpu.manual_seed)

    class Draw(list):
        def on_update_end(self, progress, result):
            self.append(torch.rand((), generator=gpu).item())

    train(walk_config("dqn", "straight"), [whole := Draw()])
    gpu.seed()
    with signal_at(52), pytest.raises(Stopped):
        train(walk_config("dqn", "run"), [parts := Draw()])
    gpu.seed()
    train(walk_config("dqn", "run"), [parts])
    assert parts == whole
    assert "cuda" in RunFiles("run").checkpoint()["global_generators"]


REAL_ENVS = {
    "BipedalWalker-v3": False,
    f"{ENVS}:Stateful/Breakout-v0": True,
    f"{ENVS}:Stateful/Balance-v0": True,
}


@pytest.mark.slow
@pytest.mark.parametrize("stretch", [1, 500], ids=["as in a long run", "from the seed"])
@pytest.mark.parametrize(("env_id", "is_exact"), REAL_ENVS.items())
def test_real_envs_stopped_at_each_of_50_steps(monkeypatch, env_id, is_exact, stretch):
    monkeypatch.setenv("MUJOCO_GL", "disable")
    monkeypatch.setattr(tracking, "_LEAST_STEPS_IN_A_STRETCH", stretch)
    settings = {"num_steps": 32, "minibatch_size": 32, "update_epochs": 1}
    fields = {"env_id": env_id, "env_kwargs": {"max_episode_steps": 30}, "total_timesteps": 224}
    found = list(claims(range(130, 180), "ppo", settings, **fields))
    print(f"{sum(not doubts for doubts, _ in found)} exact, {sum(e for _, e in found)} equal")
    assert all(is_equal for doubts, is_equal in found if not doubts)
    if is_exact:
        assert found == [("", True)] * 50
