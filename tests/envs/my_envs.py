"""A user's own file of envs. The `my_envs` fixture copies it into a test's current folder."""

from pathlib import Path

import gymnasium as gym
import numpy as np


class Corridor(gym.Env):
    """Whatever the agent does, it is paid `size` times the sum of `pay`, plus that of `tips`."""

    def __init__(self, size=3, pay=None, tips=(), sensors=2, doors=2, bound=100.0):
        self.size, self.pay, self.tips = size, pay or {"step": 1}, tips
        self.observation_space = gym.spaces.Box(-bound, bound, (sensors,))
        self.action_space = gym.spaces.Discrete(doors)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 0
        return self.observe(), {}

    def step(self, action):
        self.position += 1
        ended = self.position == self.size
        reward = sum(self.pay.values()) + ended * sum(self.tips)
        return self.observe(), float(reward), ended, False, {}

    def observe(self):
        return np.full(self.observation_space.shape, self.position, np.float32)


class Generous(Corridor):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, 100 * reward, *rest


class Fragile(Corridor):
    def __init__(self, breaks=True, interrupt=False):
        super().__init__()
        self.breaks, self.interrupt = breaks, interrupt

    def step(self, action):
        if self.interrupt and any(Path().rglob("run.json")):  # and not in the trials before it
            raise KeyboardInterrupt
        if self.breaks and not self.interrupt:
            raise RuntimeError("the floor gave way")
        return super().step(action)


class Tolerant(Corridor):
    def __init__(self, **ignored):
        super().__init__()


class NotAnEnv:
    pass


gym.register("Corridor-v0", entry_point=Corridor, kwargs={"size": 5})
