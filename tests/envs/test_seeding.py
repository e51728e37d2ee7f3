"""A seed fixes every episode, also where `reset` hands None on to a generator."""

import random

import numpy as np
import pytest
import torch

from rl_runner.envs.restoring import tracking
from rl_runner.experiment.planning import make_plan
from tests.envs.sharing_envs import Twenty
from tests.experiment.interruptions import train_through, train_until, walk_config
from tests.quick import named

pytestmark = [pytest.mark.usefixtures("workdir"), pytest.mark.filterwarnings("error::UserWarning")]


class Seeding(Twenty):
    """Episodes have 4 steps, which pay what the env draws."""

    def __init__(self, way):
        super().__init__()
        self.way = way

    def reset(self, *, seed=None, options=None):
        self.clock.now = 16
        WAYS[self.way][0](self, seed)
        return np.array([getattr(self, "start", 0)], np.float32), {}

    def pay(self):
        return float(WAYS[self.way][1](self))


def holding(make):
    return lambda env, seed: setattr(env, "dice", make(seed)), lambda env: env.dice.random()


def at_the_start(make):
    return lambda env, seed: setattr(env, "start", make(seed).random()), lambda env: env.start


def own_generator(env):
    return env.np_random.random()


FAULTY = {
    "random": (lambda env, seed: random.seed(seed), lambda env: random.random()),
    "numpy": (lambda env, seed: np.random.seed(seed), lambda env: np.random.random()),
    "default_rng": holding(np.random.default_rng),
    "RandomState": holding(np.random.RandomState),
    "Random": holding(random.Random),
    "in a local": at_the_start(np.random.default_rng),
    "always 0": holding(lambda seed: np.random.default_rng(seed or 0)),
    "always 0, in a local": at_the_start(lambda seed: np.random.default_rng(seed or 0)),
    "a space": (
        lambda env, seed: env.observation_space.seed(seed),
        lambda env: env.observation_space.sample()[0],
    ),
}
SOUND = {
    "torch": (lambda env, seed: None, lambda env: torch.rand(())),
    "a global at the start": at_the_start(lambda seed: random),
    "np_random": (lambda env, seed: None, own_generator),
    "only with a seed": (lambda env, seed: seed is None or random.seed(seed), own_generator),
    "an idle space": (lambda env, seed: env.action_space.seed(seed), own_generator),
    "a fixed layout": at_the_start(lambda seed: np.random.default_rng(7)),
    "from np_random": (
        lambda env, seed: setattr(env, "dice", np.random.RandomState(env.np_random.integers(99))),
        lambda env: env.dice.random(),
    ),
}
WAYS = FAULTY | SOUND


def config(way, run_dir=None, **fields):
    own = {"env_id": f"{__name__}:Seeding", "env_kwargs": {"way": way}, "num_envs": 2}
    return walk_config("a2c", run_dir, total_timesteps=48, eval_interval=0, **own | fields)


@pytest.mark.parametrize("way", named(FAULTY, quick=["random"]))
def test_two_runs_are_equal_and_no_two_episodes_are(monkeypatch, way):
    monkeypatch.setattr(tracking, "_LEAST_STEPS_IN_A_STRETCH", 1)
    count = 1 if way == "a space" else 2  # which all copies have from their class
    straight = train_through(config(way, "straight", num_envs=count))
    train_until(config(way, "run", num_envs=count), 30)
    run = train_through(config(way, "run", num_envs=count))
    assert run.values("episode_return") == straight.values("episode_return")
    assert len(set(run.values("episode_return"))) == 12
    assert (run.weights(), run.record["exact"]) == (straight.weights(), True)


@pytest.mark.parametrize("way", WAYS)
def test_only_such_envs_get_a_seed_for_each_episode(way):
    assert (make_plan(config(way)).recipe("training").borrowed is not None) == (way in FAULTY)


@pytest.mark.slow
def test_a_worker_seeds_torch_too():
    runs = [train_through(config("torch", name, env_workers=1)) for name in ("one", "other")]
    assert runs[0].values("episode_return") == runs[1].values("episode_return")


def test_an_env_that_draws_from_a_global_generator_is_not_called_unrepeatable():
    assert make_plan(config("a global at the start")).env.warnings == ()


@pytest.mark.slow
def test_workers_play_the_same_episodes():
    runs = [train_through(config("random", f"run{n}", env_workers=n)) for n in (0, 2)]
    assert runs[0].weights() == runs[1].weights()
