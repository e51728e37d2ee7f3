"""Small envs with known answers, for the methods that need more than a reward."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete


class Throttle(gym.Env):
    """Each of 30 steps has a wind w, pays w * a for a throttle a in [0, 1], and costs a^2.

    An episode has each wind of `WINDS` once. Under a limit on its cost the best throttle is
    proportional to the wind, and by Cauchy and Schwarz it returns sqrt(limit * sum of w^2).
    """

    WINDS = (np.arange(30) + 0.5) / 30
    observation_space, action_space = Box(0, 1, (1,)), Box(0, 1, (1,))

    def __init__(self, reward_unit=1.0, cost_unit=1.0):
        self.reward_unit, self.cost_unit = reward_unit, cost_unit

    @classmethod
    def best_return(cls, limit):
        return np.sqrt(limit * np.square(cls.WINDS).sum())

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.winds = self.np_random.permutation(self.WINDS).tolist()
        return np.float32(self.winds[-1:]), {}

    def step(self, action):
        wind, throttle = self.winds.pop(), float(action[0])
        observation, cost = np.float32(self.winds[-1:] or [0.5]), throttle**2 * self.cost_unit
        reward = wind * throttle * self.reward_unit
        return observation, reward, False, not self.winds, {"cost": cost}


class Serpentine(gym.Env):
    """A corridor that winds through a square grid of an odd size. Only its far end pays.

    At size 7 that is 30 moves from the start, and at size 9 it is 48.
    """

    action_space = Discrete(4)
    MOVES = ((1, 0), (-1, 0), (0, 1), (0, -1))

    def __init__(self, size=7):
        self.last, self.observation_space = size - 1, Box(0, size - 1, (2,))
        self.goal = self.last * (size % 4 == 1), self.last

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.steps = (0, 0), 0
        return np.float32(self.place), {}

    def step(self, action):
        x, y = (own + move for own, move in zip(self.place, self.MOVES[action], strict=True))
        is_wall = y % 2 == 1 and x != (self.last if y % 4 == 1 else 0)
        if 0 <= x <= self.last and 0 <= y <= self.last and not is_wall:
            self.place = x, y
        self.steps += 1
        has_arrived = self.place == self.goal
        return np.float32(self.place), float(has_arrived), has_arrived, self.steps == 120, {}


class Metered(gym.Env):
    """Shows [steps so far, the episode's number], pays 10 times the first, and costs as much.

    Its episodes have 3 steps, and every other one ends by a time limit. Only a step that costs 2
    has `spike` in its info. The reset's info has a cost that no step may get.
    """

    observation_space = Box(0, 10_000, (2,))

    def __init__(self, is_continuous=False, cost=None):
        self.action_space = Box(-1, 1, (1,)) if is_continuous else Discrete(2)
        self.cost, self.episode = cost, -1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.episode = 0, 0 if seed is not None else self.episode + 1
        return np.float32([0, self.episode]), {"cost": 99.0, "spike": 99}

    def step(self, action):
        self.steps += 1
        is_over, is_cut = self.steps == 3, self.episode % 2 == 1
        info = {"cost": float(self.steps) if self.cost is None else self.cost}
        info |= {"spike": 7} if self.steps == 2 else {}
        ends = is_over and not is_cut, is_over and is_cut
        return np.float32([self.steps, self.episode]), 10.0 * self.steps, *ends, info


class Masked(Metered):
    def action_masks(self):
        return np.array([True, self.steps != 1])


class Insider(gym.Env):
    """One step. It pays for matching `cue`, plus a `luck` that no action changes."""

    observation_space = Dict(
        {"luck": Box(-5, 5, (1,)), "cue": Box(-1, 1, (1,)), "mood": Discrete(3, start=1)}
    )
    action_space = Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        luck, cue = self.np_random.uniform(-1, 1, (2, 1)).astype(np.float32)
        self.seen = {"luck": 5 * luck, "cue": cue, "mood": int(self.np_random.integers(1, 4))}
        return self.seen, {}

    def step(self, action):
        reward = self.seen["luck"][0] - abs(action[0] - self.seen["cue"][0] / 2)
        return self.seen, float(reward), True, False, {}


class Dot(Metered):
    """As an image."""

    observation_space = Box(0, 255, (1, 16, 16), np.uint8)

    def reset(self, *, seed=None, options=None):
        _, info = super().reset(seed=seed)
        return self.picture(), info

    def step(self, action):
        _, *outcome = super().step(action)
        return self.picture(), *outcome

    def picture(self):
        picture = np.zeros((1, 16, 16), np.uint8)
        picture[0, self.steps, self.episode % 16] = 255
        return picture


def metered_batch(num_envs, mode="NEXT_STEP", **arguments) -> gym.vector.VectorEnv:
    """Behind a wrapper, so that no env is reset sooner than its mode says."""
    makers = [lambda: Metered(**arguments)] * num_envs
    envs = gym.vector.SyncVectorEnv(makers, autoreset_mode=gym.vector.AutoresetMode[mode])
    return gym.vector.VectorWrapper(envs)
