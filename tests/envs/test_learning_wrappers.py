"""A wrapper that learns is refused wherever it would make a reported number wrong."""

import os

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, TransformReward

from rl_runner import InputError, load
from rl_runner.experiment.checks import probing
from rl_runner.experiment.planning import make_plan
from tests.envs.sharing_envs import Twenty
from tests.experiment.interruptions import train_through, train_until, walk_config
from tests.resume.envs import Walk

pytestmark = [pytest.mark.usefixtures("workdir"), pytest.mark.filterwarnings("error::UserWarning")]

OBSERVATIONS, REWARDS = "algo.normalize_observations", "not the env's own"


class MinMax(gym.ObservationWrapper):
    largest = 1e-3

    def observation(self, observation):
        self.largest = max(self.largest, abs(observation[0]))
        return observation / np.float32([self.largest, 1])


class Noisy(gym.ObservationWrapper):
    count, dice = 0, None

    def observation(self, observation):
        self.count, self.dice = self.count + 1, self.dice or np.random.default_rng(0)
        return observation + np.float32(self.dice.random())


class Unsteady(gym.RewardWrapper):
    def reward(self, reward):
        return reward + os.urandom(1)[0]


class Lagging(gym.RewardWrapper):
    """Even across a reset, it pays each reward a step late."""

    due = 0.0

    def reward(self, reward):
        paid, self.due = self.due, reward
        return paid


class Mirroring(gym.ObservationWrapper):
    sign = 1

    def reset(self, **arguments):
        self.sign *= -1
        return super().reset(**arguments)

    def observation(self, observation):
        return observation * self.sign


def normalized() -> gym.Env:
    return NormalizeObservation(Walk())


def frozen() -> gym.Env:
    env = normalized()
    env.update_running_mean = False
    return env


def scaled() -> gym.Env:
    return NormalizeReward(Walk())


def centred() -> gym.Env:
    seen = []
    return TransformReward(Walk(), lambda reward: seen.append(reward) or reward - np.mean(seen))


def in_a_vector(num_envs) -> gym.vector.VectorEnv:
    return gym.vector.SyncVectorEnv([normalized] * num_envs)


def round_a_vector(num_envs) -> gym.vector.VectorEnv:
    return gym.wrappers.vector.NormalizeReward(gym.vector.SyncVectorEnv([Walk] * num_envs))


def config(source=Walk, wrapper=None, phase=None, **fields):
    section = {"wrappers": {"custom": [{"class": name_of(wrapper)}]}} if wrapper else {}
    env_id = source if isinstance(source, str) else name_of(source)
    env_kwargs = {phase: section} if phase else section
    return walk_config("a2c", "run", env_id=env_id, env_kwargs=env_kwargs, **fields)


def name_of(item):
    return f"{item.__module__}:{item.__name__}"


@pytest.mark.parametrize(
    ("parts", "name", "cause"),
    [
        ((Walk, NormalizeObservation), "NormalizeObservation", OBSERVATIONS),
        (("CartPole-v1", NormalizeObservation, "training"), "NormalizeObservation", OBSERVATIONS),
        ((normalized,), "NormalizeObservation", OBSERVATIONS),
        (("Normalized-v0",), "NormalizeObservation", OBSERVATIONS),
        ((in_a_vector,), "NormalizeObservation", OBSERVATIONS),
        ((Walk, MinMax), "MinMax", OBSERVATIONS),
        ((Walk, NormalizeReward), "NormalizeReward", REWARDS),
        ((Walk, NormalizeReward, "evaluation"), "NormalizeReward", REWARDS),
        ((scaled,), "NormalizeReward", REWARDS),
        ((round_a_vector,), "NormalizeReward", REWARDS),
        ((centred,), "TransformReward", REWARDS),
    ],
)
def test_it_is_refused_wherever_it_is_put_on(monkeypatch, parts, name, cause):
    wrappers = (NormalizeObservation.wrapper_spec(),)
    spec = EnvSpec("Normalized-v0", Walk, additional_wrappers=wrappers)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    with pytest.raises(InputError, match=f"(?s)The wrapper {name} learns.*{cause}"):
        make_plan(config(*parts))


@pytest.mark.parametrize(
    "parts", [(frozen,), (Walk, Noisy), (Walk, Unsteady), (Walk, Lagging), (Walk, Mirroring)]
)
def test_frozen_statistics_noise_and_a_short_memory_are_no_learning(parts):
    assert make_plan(config(*parts)).env.learners == ()


def test_rewards_that_training_alone_normalises_are_reported_as_the_envs_own():
    run = train_through(config(Twenty, NormalizeReward, "training", eval_max_steps=50))
    assert set(run.values("episode_return")) == set(run.values("eval_return_mean")) == {20}


def test_a_stored_run_with_such_a_wrapper_opens_and_says_what_is_wrong(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(probing, "objection_to", lambda *_: None)
        train_until(config(normalized), 30)
    with pytest.warns(UserWarning, match="do not observe as training did"):
        assert load("run").evaluate()["eval_episodes"] == 2
    with pytest.warns(UserWarning, match="do not observe as training did"):
        assert load("run").learn().metrics["global_step"] == 96
