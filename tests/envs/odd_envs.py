"""Envs as users have them, with the slips that public bug reports show."""

import ctypes
import os
from pathlib import Path
from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

from tests.resume.envs import Walk


def factory(continuous=False, role="training", width=3) -> gym.Env[np.ndarray, int]:
    return gym.wrappers.FrameStackObservation(Walk(continuous, role), width)


def unannotated():
    Path("called").touch()


def not_an_env(path="called") -> Path:
    Path(path).touch()


class Picky(Walk):
    seen: ClassVar[list] = []

    def __init__(
        self, goal=None, start=(0, 0), file: Path | None = None, table=None, slippery=True
    ):
        super().__init__()
        self.seen.append((goal, start, file, table))


SPACES = {
    "discrete": (Discrete(2), 1),
    "bytes": (Box(0, 255, (2,), np.uint8), np.array([3.0, 255.0])),
    "vector": (Box(-1, 1, (2,)), [0.5, 0.5]),
    "nested": (Dict(a=Box(-1, 1, (2,)), b=Discrete(2)), {"a": np.zeros(2), "b": 0}),
}


class Slipping(gym.Env):
    """Gives `wrong` as its observation, or else `reward`, at its step `at`."""

    action_space = Discrete(2)

    def __init__(self, space="vector", at=50, wrong=None, reward=None):
        (self.observation_space, self.right), self.steps = SPACES[space], 0
        self.at, self.wrong, self.reward = at, wrong, reward

    def reset(self, *, seed=None, options=None):
        return self.right, {}

    def step(self, action):
        self.steps += 1
        is_due = self.steps == self.at
        observation = self.wrong if is_due and self.wrong is not None else self.right
        reward = self.reward if is_due and self.reward is not None else np.array([1.0])
        return observation, reward, self.steps % 7 == 0, False, {}


class TwoRewards(Walk):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, np.array([1.0, 2.0]), *rest


class Summed(gym.RewardWrapper):
    def reward(self, reward):
        return reward.sum()


class OldReset(Walk):
    def reset(self):
        return super().reset()[0]


class OnlyAnObservation(Walk):
    def reset(self, seed=None, options=None):
        return super().reset()[0]


class OldStep(Walk):
    def step(self, action):
        return (*super().step(action)[:3], {})


class WithoutSpaces(gym.Env):
    pass


class Unseeded(Walk):
    def reset(self, *, seed=None, options=None):
        return super().reset()


class Licensed(Walk):
    is_open = False

    def __init__(self, **arguments):
        if Licensed.is_open:
            raise OSError("no licence is free")
        super().__init__(**arguments)
        Licensed.is_open = True

    def close(self):
        Licensed.is_open = False


class Wandering(Walk):
    """Prints from Python and from C, and needs the folder that it moves into."""

    def __init__(self):
        super().__init__()
        os.chdir("assets")
        print("loading")
        ctypes.CDLL(None).puts(b"a banner")

    def step(self, action):
        assert Path("map.txt").exists()
        return super().step(action)


class Endless(Walk):
    """No replay could bring it back: its generator is unseeded, and its episode has no end."""

    steps = 0

    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.handle, self.drift = os.urandom(8), (n for n in range(9))

    def step(self, action):
        Endless.steps += self.role == "training"
        self.left = 9
        return super().step(action)

    def state_dict(self):
        return {"place": np.array([self.place]), "left": self.left}

    def load_state_dict(self, state):
        self.place, self.left = state["place"].item(), state["left"]


class Visits(gym.Wrapper):
    """Pays for actions that have been rare in the whole run."""

    def __init__(self, env):
        super().__init__(env)
        self.counts = np.ones(3)

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        self.counts[action] += 1
        return observation, reward + 1 / self.counts[action], *rest

    def state_dict(self):
        return {"counts": self.counts}

    def load_state_dict(self, state):
        self.counts = state["counts"]


class Levelled(Walk):
    level = 0

    def step(self, action):
        self.place += self.level / 50
        observation, reward, *flags, _ = super().step(action)
        return observation, reward, *flags, {"level": self.level, "won": self.place > 0}
