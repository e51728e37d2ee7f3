"""Envs whose episodes hang on their own randomness and on every action.

The folders in format_*/ were trained on them and hold this file's checksum, so it must not change.
They use plain arithmetic only, which is the same on every machine.
"""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete


class Walk(gym.Env):
    """Stay near 0 against random shoves. Episodes end after 5 to 13 steps, in either way."""

    observation_space = Box(-100, 100, (2,), np.float32)

    def __init__(self, continuous=False, role="training", note=None):
        self.role = role
        self.action_space = Box(-1, 1, (1,), np.float32) if continuous else Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.left = self.np_random.random() - 0.5, int(self.np_random.integers(5, 14))
        return self.observe(), {}

    def step(self, action):
        push = float(action[0]) if isinstance(self.action_space, Box) else int(action) - 1
        self.place += push / 4 + (self.np_random.random() - 0.5) / 4
        self.left -= 1
        over = self.left == 0
        terminated = over and self.place > 0
        return self.observe(), -abs(self.place), terminated, over and not terminated, {}

    def observe(self):
        return np.array([self.place, self.left / 8], np.float32)


class Screen(Walk):
    """Walk, seen as a picture."""

    observation_space = Box(0, 255, (16, 16), np.uint8)

    def observe(self):
        picture = np.zeros((16, 16), np.uint8)
        picture[self.left, min(max(int(8 + 4 * self.place), 0), 15)] = 255
        return picture
