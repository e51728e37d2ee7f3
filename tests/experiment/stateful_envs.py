"""Envs that keep their randomness, or other state, where it is easy to miss."""

import random
from itertools import count

import gymnasium as gym
import numpy as np

from tests.resume.envs import Walk


class Dice:
    __slots__ = ("source",)


class WithDeepGenerator(Walk):
    """As in shimmy and MinAtar: its generator is a part's, and `np_random` only leads there."""

    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.parts = {"dice": [Dice()]}
        self.parts["dice"][0].source = random.Random()

    def reset(self, *, seed=None, options=None):
        dice = self.parts["dice"][0].source
        if seed is not None:
            dice.seed(seed)
        super().reset(seed=seed)
        self.place += dice.random()
        return self.observe(), {}


class WithGlobalGenerator(Walk):
    def step(self, action):
        self.place += np.random.random() / 8
        return super().step(action)


class GettingHarder(Walk):
    """Its count of episodes shows only later, in no episode that a resume plays again."""

    episodes = 0

    def reset(self, *, seed=None, options=None):
        self.episodes += 1
        super().reset(seed=seed)
        self.place += self.episodes > 8
        return self.observe(), {}


class HandingOn(Walk):
    """As MinAtar's sticky action does, its last place outlasts a reset."""

    place = np.float64(0)

    def reset(self, *, seed=None, options=None):
        before = self.place
        super().reset(seed=seed)
        self.place += before / 2
        return self.observe(), {}


class WithSimulator(Walk):
    """Keeps something that Python can neither see into nor pickle."""

    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.simulator = (tick for tick in range(10**9))


def minatar_breakout(**arguments):
    from minatar.gym import BaseEnv

    return BaseEnv("breakout", use_minimal_action_set=True)


def cartpole_balance(**arguments):
    from dm_control import suite
    from shimmy import DmControlCompatibilityV0

    return DmControlCompatibilityV0(suite.load("cartpole", "balance"))


gym.register("Stateful/Breakout-v0", minatar_breakout, disable_env_checker=True)
gym.register("Stateful/Balance-v0", cartpole_balance, disable_env_checker=True)


class Unrepeatable(Walk):
    """Starts each episode where none has started before, whatever its seed."""

    starts = count()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place += next(self.starts) % 1000 / 1000
        return self.observe(), {}
