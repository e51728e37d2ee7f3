"""Envs whose copies have something in common, for better or for worse."""

import itertools
import os
import random
from pathlib import Path
from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete


class Ticks:
    now = 0


class Twenty(gym.Env):
    """Episodes have 20 steps that pay 1, and all look alike."""

    observation_space, action_space = Box(-100, 100, (1,), np.float32), Discrete(2)

    def __init__(self, clock=None):
        self.clock = clock or Ticks()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock.now = 0
        return self.observe(), {}

    def step(self, action):
        self.clock.now += 1
        return self.observe(), self.pay(), self.clock.now >= 20, False, {}

    def observe(self):
        return np.zeros(1, np.float32)

    def pay(self):
        return 1.0


class DefaultClock(Twenty):
    def __init__(self, clock=Ticks()):  # noqa: B008
        super().__init__(clock)


class ClassClock(Twenty):
    clock = Ticks()

    def __init__(self):
        pass


class NoisyDefaultClock(DefaultClock):
    def observe(self):
        return np.array([os.urandom(1)[0] / 8], np.float32)


BOARD = np.zeros(20)


class OnOneBoard(Twenty):
    """Each step fills the next cell, which pays unless it was full."""

    def reset(self, *, seed=None, options=None):
        BOARD[:] = 0
        return super().reset(seed=seed)

    def pay(self):
        was_full, BOARD[self.clock.now - 1] = BOARD[self.clock.now - 1], 1
        return 1 - was_full


class OnWallTime(Twenty):
    """No reset sets its clock back, so that clock looks like a counter."""

    time = 0

    def reset(self, *, seed=None, options=None):
        self.began = OnWallTime.time
        return super().reset(seed=seed)

    def step(self, action):
        OnWallTime.time += 1
        return self.observe(), 1.0, OnWallTime.time - self.began >= 20, False, {}


class InOneArray(Twenty):
    array = np.zeros(1, np.float32)

    def observe(self):
        self.array[0] = self.np_random.random()
        return self.array


class SettingItsClass(Twenty):
    def __init__(self, wage=1.0):
        super().__init__()
        SettingItsClass.wage = wage

    def pay(self):
        return self.wage


class InOneFile(Twenty):
    def reset(self, *, seed=None, options=None):
        Path("../state.txt").write_text("")
        return super().reset(seed=seed)

    def pay(self):
        with open("../state.txt", "a") as file:
            file.write(".")
            return float(file.tell() == self.clock.now)


class LateInOneFile(InOneFile):
    def pay(self):
        return max(super().pay(), self.clock.now < 20)


TREASURE = set()


class LateTreasure(Twenty):
    """It is found at step 10, and pays at step 20 if it is still there."""

    def reset(self, *, seed=None, options=None):
        TREASURE.clear()
        return super().reset(seed=seed)

    def step(self, action):
        if self.clock.now == 10:
            TREASURE.add("gold")
        return super().step(action)

    def pay(self):
        return 1.0 + (self.clock.now == 20 and bool(TREASURE))


PRICES, CACHE, LOG, DICE = np.arange(21.0), {}, [], np.random.default_rng(0)


class Harmless(Twenty):
    """It shares data, a cache, a log, a note that each reset clears, a counter and generators."""

    steps = 0
    note: ClassVar[list] = []

    def reset(self, *, seed=None, options=None):
        self.note.clear()
        return super().reset(seed=seed)

    def observe(self):
        now = self.clock.now
        Harmless.steps += 1
        LOG.append(now), self.note.append(now)
        noise = bool(now) * DICE.random() + np.random.random() + random.random()
        return np.array([CACHE.setdefault(now, PRICES[now]) + noise], np.float32)


class TossingACoin(Twenty):
    """Often plays alike by chance."""

    def observe(self):
        return np.array([self.clock.now == 1 and os.urandom(1)[0] % 2], np.float32)


class NoisyAndLogging(Harmless):
    def observe(self):
        return super().observe() + bool(self.clock.now) * os.urandom(1)[0] / 8


class TakingTurns(Twenty):
    """Each episode, of whichever copy, is played from the other side."""

    is_first = False

    def reset(self, *, seed=None, options=None):
        self.side = TakingTurns.is_first = not TakingTurns.is_first
        return super().reset(seed=seed)

    def observe(self):
        return np.array([self.side * self.clock.now], np.float32)


class ChangingSides(Twenty):
    games = 0

    def reset(self, *, seed=None, options=None):
        self.games += 1
        return super().reset(seed=seed)

    def observe(self):
        return np.array([self.games % 2 * self.clock.now], np.float32)


class Ramp(Twenty):
    """A curriculum that has not shown yet."""

    episodes = 0

    def reset(self, *, seed=None, options=None):
        Ramp.episodes += 1
        return super().reset(seed=seed)

    def pay(self):
        return 1.0 + (Ramp.episodes > 10_000)


NUMBERS = itertools.count()


class RampInItsModule(Twenty):
    def reset(self, *, seed=None, options=None):
        self.is_hard = next(NUMBERS) > 10_000
        return super().reset(seed=seed)


class SavedRamp(Ramp):
    def state_dict(self):
        return {"now": self.clock.now, "episodes": Ramp.episodes}

    def load_state_dict(self, state):
        self.clock.now, Ramp.episodes = state["now"], state["episodes"]


def synced(num_envs) -> gym.vector.VectorEnv:
    return gym.vector.SyncVectorEnv([DefaultClock] * num_envs)
