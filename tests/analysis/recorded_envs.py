"""Envs with much to record. `Diary` keeps what an env gave, to compare a recording with."""

import copy
import enum
from typing import ClassVar

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces

TEXTS = ["=1+1", " @SUM(A1)", 'a "b", c', "one\ntwo\rthree", "$x^$", "温度", "-5", "a\0b"]


class Diary(gym.Wrapper):
    episodes: ClassVar = {}
    """By seed: the first observation, and then each action with what came of it."""

    def reset(self, *, seed=None, options=None):
        observation, info = self.env.reset(seed=seed, options=options)
        self.entries = self.episodes[seed] = [copy.deepcopy(observation)]
        return observation, info

    def step(self, action):
        outcome = self.env.step(action)
        self.entries.append(copy.deepcopy((action, *outcome[:4])))
        return outcome


class Tripled(gym.RewardWrapper):
    def reward(self, reward):
        return 3 * reward


class Sampled(gym.Env):
    """Its observations are samples, and it terminates or is truncated at a random step."""

    observation_space = spaces.Box(-1e9, 1e9, (2,), np.float64)
    action_space = spaces.Box(-3, 7, (1,))
    longest = 8

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.space = copy.deepcopy(self.observation_space)
        self.space.seed(int(self.np_random.integers(2**31)))
        self.age, self.length = 0, self.np_random.integers(2, self.longest + 1)
        return self.observe(), {"only_at_reset": 1}

    def step(self, action):
        self.age += 1
        ends = [self.age == self.length and self.length % 2 == odd for odd in (0, 1)]
        return self.observe(), self.np_random.normal(), *ends, self.info()

    def observe(self):
        return self.space.sample()

    def info(self):
        return {}


class Nested(Sampled):
    observation_space = spaces.Dict(
        {
            "a": spaces.Dict(b=spaces.Discrete(3, start=-1)),
            "a.b": spaces.Tuple([spaces.Box(-1, 1, (2, 2)), spaces.MultiBinary(2)]),
            "=$x^$": spaces.Box(0, 2**40, (), np.int64),
        }
    )
    action_space = spaces.Dict(gear=spaces.Discrete(3, start=5), pedal=spaces.Box(0, 9, (2,)))


class Seeing(Sampled):
    observation_space = spaces.Dict(
        {
            "../camera": spaces.Box(0, 255, (36, 48, 3), np.uint8),
            "scan": spaces.Box(0, 1, (1001,)),
            "speed": spaces.Box(0, 1, (1,)),
        }
    )


class Masked(Sampled):
    action_space = spaces.Discrete(3)

    def action_masks(self):
        return np.arange(3) == self.age % 3


class Gear(enum.Enum):
    LOW = 1


class Chatty(Sampled):
    def reset(self, **arguments):
        start, self.length = super().reset(**arguments), len(TEXTS)
        return start

    def info(self):
        info = {"text": TEXTS[self.age - 1], "deep": {"list": [0.1, True]}, "deep.list": [7]}
        info |= {"huge": 1e308 * (-1) ** self.age, "map": np.zeros((40, 40)), "thing": object()}
        late = {"$la,te\n^$": torch.tensor([0.5]), "gear": Gear.LOW, "nan": np.nan, "no": None}
        return info | late if self.age == self.length else info


class Failing(Sampled):
    error = None

    def info(self):
        if self.error and self.age == 2:
            raise self.error
        return {}


class Long(gym.Env):
    observation_space, action_space = spaces.Box(0, np.inf, (1,)), spaces.Discrete(2)

    def __init__(self, side=0):
        if side:
            self.observation_space = spaces.Box(0, 255, (side, side), np.uint8)

    def reset(self, *, seed=None, options=None):
        self.age, self.shown = 0, np.zeros_like(self.observation_space.low)
        return self.shown, {}

    def step(self, action):
        self.age += 1
        return self.shown, 1.0, False, False, {"spike": int(self.age == 2501)}
