"""What the envs of `seen` and `unseen` have in common."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box


def box(*ranges):
    low, high = np.float32(ranges).T
    return Box(low, high)


def clip(value, low, high):
    return min(max(value, low), high)


class Plant(gym.Env):
    """A subclass has `start`, `observe`, and `advance`, which gives the reward and whether the
    episode is really over. Its `rule` is a controller that sees only the observation.
    """

    length: int

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        if seed is not None or not hasattr(self, "age"):
            self.age = 0  # the steps of all episodes, for clocks. Only a seed sets it back.
        self.start()
        return self.observe(), {}

    def step(self, action):
        self.steps, self.age = self.steps + 1, self.age + 1
        reward, terminated = self.advance(action)
        truncated = self.steps == self.length and not terminated
        return self.observe(), float(reward), bool(terminated), truncated, {}

    def noise(self, deviation):
        return deviation * self.np_random.standard_normal()

    def happens(self, chance):
        return self.np_random.random() < chance

    def between(self, low, high):
        return low + (high - low) * self.np_random.random()
