"""Envs on which a short run has something to be told."""

import signal
from pathlib import Path
from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete


class Heater(gym.Env):
    """Sees kelvin and its operating hours, and pays thousands for an action near the middle."""

    observation_space = Dict({"kelvin": Box(0, 400, (2,)), "hours": Box(0, np.inf, (1,))})

    def __init__(self, discrete=False, pay=1000.0, length=5):
        self.action_space = Discrete(3) if discrete else Box(0, 2, (1,))
        self.pay, self.length = pay, length

    def observe(self):
        kelvin = self.np_random.uniform(290, 300, 2).astype(np.float32)
        return {"kelvin": kelvin, "hours": np.float32([self.hours])}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.hours = 0, 0 if seed is not None else self.hours
        return self.observe(), {}

    def step(self, action):
        self.steps, self.hours = self.steps + 1, self.hours + 1
        reward = self.pay * (1 - abs(np.asarray(action).item() - 1))
        return self.observe(), reward, False, self.steps == self.length, {}


class Fragile(Heater):
    """Calls `mishap` at each step once the run in `run` is marked as finished."""

    mishaps: ClassVar = {
        "error": lambda: 1 / 0,
        "exit": lambda: exit(3),
        "SIGTERM": lambda: signal.raise_signal(signal.SIGTERM),
        "two Ctrl-C": lambda: [signal.raise_signal(signal.SIGINT) for _ in range(2)],
    }
    is_over = staticmethod(lambda: False)

    def __init__(self, mishap):
        super().__init__()
        self.mishap = mishap

    def step(self, action):
        if self.is_over():
            self.mishaps[self.mishap]()
        return super().step(action)


class Diarist(Heater):
    """Writes a file for each of its episodes, as RecordVideo does."""

    def __init__(self, diary):
        super().__init__()
        self.diary, self.episodes = diary, 0

    def step(self, action):
        outcome = super().step(action)
        if self.steps == self.length:
            self.episodes += 1
            Path(f"{self.diary}{self.episodes}").write_text(str(action))
        return outcome
