"""Envs with each of the traits from which an algorithm and its settings follow."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from rl_runner.envs.small_tasks import BitFlipping

ACTIONS = {
    "discrete": spaces.Discrete(3),
    "multi": spaces.MultiDiscrete([2, 3]),
    "bounded": spaces.Box(-1, 1, (1,)),
    "unbounded": spaces.Box(-np.inf, np.inf, (1,)),
    "mixed": spaces.Tuple([spaces.Discrete(2), spaces.Box(-1, 1, (1,))]),
}
MASK = np.array([True, False, True])


class Shift(gym.Env):
    """Its episodes take their `lengths` in turn, and declare no limit."""

    def __init__(self, actions="discrete", lengths=(80,), end="truncated", shape=(2,)):
        self.action_space, self.lengths, self.end = ACTIONS[actions], list(lengths), end
        self.observation_space = spaces.Box(0, 255, shape, np.uint8 if shape[1:] else np.float32)
        self.ended = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self.observe(), self.info()

    def step(self, action):
        self.age += 1
        is_over = self.age == self.lengths[self.ended % len(self.lengths)]
        self.ended += is_over
        flags = [is_over and self.end == kind for kind in ("terminated", "truncated")]
        return self.observe(), 1.0, *flags, self.info()

    def observe(self):
        return np.full(self.observation_space.shape, self.age % 9, self.observation_space.dtype)

    def info(self):
        return {}


class Strict(Shift):
    def step(self, action):
        assert MASK[action]
        return super().step(action)


class MaskByMethod(Strict):
    def action_masks(self):
        return MASK


class MaskInInfo(Strict):
    def info(self):
        return {"action_mask": MASK}


class MaskInObservation(Strict):
    def __init__(self):
        super().__init__()
        parts = {"seen": self.observation_space, "action_mask": spaces.MultiBinary(3)}
        self.observation_space = spaces.Dict(parts)

    def observe(self):
        return {"seen": np.zeros(2, np.float32), "action_mask": MASK.astype(np.int8)}


class BadMask(Shift):
    """From the step `since` of an episode, it allows nothing."""

    def __init__(self, since=0):
        super().__init__()
        self.since = since

    def info(self):
        return {"action_mask": MASK & (self.age < self.since)}


class PaysOtherwise(BitFlipping):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward + 0.5, *rest


class Reach(gym.Env):
    action_space = ACTIONS["bounded"]
    observation_space = spaces.Dict(
        {key: spaces.Box(-1, 1, (1,)) for key in ("achieved_goal", "desired_goal")}
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.goal = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return {"achieved_goal": 0 * self.goal, "desired_goal": self.goal}, {}

    def step(self, action):
        seen = {"achieved_goal": action.copy(), "desired_goal": self.goal}
        return seen, float(self.compute_reward(action, self.goal, {})), False, False, {}

    def compute_reward(self, achieved, desired, info):
        return -1.0 * (abs(achieved - desired).max(axis=-1) > 0.1)


class Curriculum(Shift):
    """It keeps count outside itself, and draws from a global generator."""

    steps = 0

    def step(self, action):
        Curriculum.steps += 1
        np.random.random()
        return super().step(action)


class Quitting(Shift):
    def step(self, action):
        if self.age == 50:
            raise SystemExit(0)
        return super().step(action)


class OldReset(Shift):
    def reset(self):
        return np.zeros(2, np.float32)


def many(num_envs, mode="NEXT_STEP", masked=False, **arguments) -> VectorEnv:
    make = MaskInInfo if masked else Shift
    envs = SyncVectorEnv([lambda: make(**arguments)] * num_envs, autoreset_mode=AutoresetMode[mode])
    return gym.vector.VectorWrapper(envs)
