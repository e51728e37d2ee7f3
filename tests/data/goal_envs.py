"""Goal envs that depart, each in one way, from what relabelling would like."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, VectorEnv

from rl_runner.envs.small_tasks import BitFlipping

SPOT = spaces.Box(-99, 99, (1,), np.float64)


class Corridor(gym.Env):
    """From 0, to a goal at `far`. Reaching it pays 1, and by default ends the episode."""

    observation_space = spaces.Dict(achieved_goal=SPOT, desired_goal=SPOT)
    action_space = spaces.Discrete(2)

    def __init__(self, far=2, ends=True, pit=None, stride=1, bonus=0):
        self.far, self.ends, self.pit, self.stride, self.bonus = far, ends, pit, stride, bonus

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal, self.age = 0, self.far, 0
        return self.show(), {}

    def step(self, action):
        self.place, self.age = self.place + 2 * int(action) - 1, self.age + 1
        seen = self.show()
        reward = float(self.compute_reward(seen["achieved_goal"], seen["desired_goal"], {"x": 1}))
        has_fallen, has_won = self.place == self.pit, self.place == self.goal
        reward += self.bonus * has_won - 5 * has_fallen
        return seen, reward, has_fallen or (has_won and self.ends), self.age == 8, {}

    def show(self):
        places = {"achieved_goal": self.place, "desired_goal": self.goal}
        return {key: np.array([place * self.stride], float) for key, place in places.items()}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return 1.0 * (abs(achieved_goal - desired_goal)[..., 0] < 0.5)


class Dense(Corridor):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return np.exp(-abs(achieved_goal - desired_goal)[..., 0])


class OnTheLine(Corridor):
    """Being one stride away pays or does not, as rounding has it."""

    def compute_reward(self, achieved_goal, desired_goal, info):
        return 1.0 * (abs(achieved_goal - desired_goal)[..., 0] <= self.stride)


class Charging(Corridor):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return super().compute_reward(achieved_goal, desired_goal, info) - info.get("x", 0)


class ChargingLittle(Charging):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return 1e-9 * super().compute_reward(achieved_goal, desired_goal, info)


class Judging(Corridor):
    def compute_terminated(self, achieved_goal, desired_goal, info):
        return self.compute_reward(achieved_goal, desired_goal, info) > 0


class Silent(Corridor):
    def compute_terminated(self, achieved_goal, desired_goal, info):
        return False


class Restless(Corridor):
    """As AntMaze v3, it draws a new goal when it is asked about one that is reached."""

    def compute_terminated(self, achieved_goal, desired_goal, info):
        if (achieved_goal == desired_goal).all():
            self.goal = self.np_random.integers(20, 90)
        return False


class PayingBits(gym.Env):
    """Reaching the pattern pays 1 and ends the episode, and no method says so."""

    def __init__(self, bits):
        self.game = BitFlipping(bits)
        self.observation_space = self.game.observation_space
        self.action_space = self.game.action_space

    def reset(self, *, seed=None, options=None):
        return self.game.reset(seed=seed)

    def step(self, action):
        seen, reward, *others = self.game.step(action)
        return seen, reward + 1, *others

    def compute_reward(self, achieved_goal, desired_goal, info):
        return self.game.compute_reward(achieved_goal, desired_goal, info) + 1


def restless_processes(num_envs, far) -> VectorEnv:
    return AsyncVectorEnv([lambda: Restless(far)] * num_envs)
