"""What one look at the training env finds, and that it leaves no trace."""

import gymnasium as gym
import numpy as np
import pytest

from rl_runner import InputError, TrainConfig, train
from rl_runner.envs.making.given import GivenEnvs
from rl_runner.experiment.checks.glancing import MOST_STEPS, Glances
from rl_runner.experiment.planning import with_defaults
from tests.experiment.glanced_envs import Curriculum, Shift

ENVS = "tests.experiment.glanced_envs"


def glance(env_id, num_envs=1, **env_kwargs):
    config = TrainConfig(env_id=env_id, num_envs=num_envs, env_kwargs=env_kwargs)
    return Glances().at(config, may_play=True, asks_for_goals=True)


@pytest.mark.parametrize(
    ("env_id", "arguments", "length"),
    [
        ("Acrobot-v1", {}, 500),
        ("Pendulum-v1", {"training": {"max_episode_steps": 300}}, 300),
        ("Pendulum-v1", {"max_episode_steps": -1}, None),
        ("rl_runner.envs.classic_tensors:CartPole", {}, 500),
        (f"{ENVS}:Shift", {"lengths": [900], "max_episode_steps": 700}, 700),
    ],
)
def test_a_declared_limit_is_the_length(env_id, arguments, length):
    assert glance(env_id, **arguments).episode_length == length


@pytest.mark.parametrize("source", ["Shift", "many", "many SAME_STEP"])
@pytest.mark.parametrize(
    ("lengths", "end", "length"),
    [
        ([MOST_STEPS], "truncated", MOST_STEPS),
        ([MOST_STEPS + 1], "truncated", None),
        ([24], "terminated", 24),
        ([24, 25], "terminated", None),
        ([24, 25], "truncated", None),
        ([24, 24, 900], "terminated", None),
    ],
)
def test_otherwise_it_is_played_for(source, lengths, end, length):
    name, *mode = source.split()
    arguments = {"lengths": lengths, "end": end, **({"mode": mode[0]} if mode else {})}
    assert glance(f"{ENVS}:{name}", 2, **arguments).episode_length == length


def test_one_episode_that_terminates_tells_nothing():
    assert glance(f"{ENVS}:Shift", lengths=[150], end="terminated").episode_length is None


@pytest.mark.parametrize("name", ["MaskByMethod", "MaskInInfo", "MaskInObservation", "many"])
def test_it_finds_a_mask_and_keeps_to_it(name):
    found = glance(f"{ENVS}:{name}", **({"masked": True} if name == "many" else {}))
    assert (found.offers_a_mask, found.episode_length) == (True, 80)


def test_it_moves_no_curriculum_and_no_generator():
    before = Curriculum.steps, np.random.get_state()[1].tobytes(), np.random.get_state()[2]
    assert glance(f"{ENVS}:Curriculum").episode_length == 80
    after = Curriculum.steps, np.random.get_state()[1].tobytes(), np.random.get_state()[2]
    assert after == before


@pytest.mark.parametrize(
    ("limit", "settings", "plays"),
    [(None, {}, True), (None, {"gamma": 0.9}, False), (90, {}, False)],
)
def test_it_plays_only_for_gamma_and_leaves_a_given_env_open(limit, settings, plays):
    inner, closed = Shift(lengths=[10]), []
    inner.close = lambda: closed.append(True)
    env = gym.wrappers.TimeLimit(inner, limit) if limit else inner
    with_defaults(TrainConfig(algo="ppo", algo_kwargs=settings), Glances(GivenEnvs(env)))
    assert (inner.ended, closed) == (MOST_STEPS // 10 * plays, [])


def test_an_exit_in_play_is_left_for_training_to_meet():
    assert glance(f"{ENVS}:Quitting").episode_length is None


def test_a_faulty_env_gets_the_message_of_the_probe():
    with pytest.raises(InputError, match="does not have Gymnasium's methods"):
        train(TrainConfig(env_id=f"{ENVS}:OldReset"))
