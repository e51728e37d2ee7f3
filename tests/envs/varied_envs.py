"""Envs whose attributes show in their observations, for `randomize` and `scenarios`."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Discrete

from rl_runner import TensorEnv
from rl_runner.envs.small_tasks import BitFlipping


class Windy(gym.Env):
    """Episodes of 3 to 6 steps, each of which pays `wind`."""

    observation_space = Box(-100, 100, (3,), np.float32)
    action_space = Discrete(3)

    def __init__(self, wind=1.0, stiffness=2.0, api_key=None, table=None):
        self.wind, self.level, self.name = wind, 0, "windy"
        self.stiffness, self.softness = stiffness, 1 / stiffness

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.left = self.np_random.random(), int(self.np_random.integers(3, 7))
        self.gust = 2 * self.wind
        return self.observe(), {}

    def step(self, action):
        self.place += (int(action) - 1) * self.softness + self.gust / 8
        self.left -= len(range(self.level, self.level + 1))
        info = {"wind": self.wind, "level": self.level, "place": self.place}
        return self.observe(), self.wind, self.left == 0, False, info

    def observe(self):
        return np.array([self.place, self.wind, self.level], np.float32)


class SavesItself(Windy):
    """But neither the wind, nor what its reset works out from that."""

    def state_dict(self):
        return {"place": self.place, "left": self.left}

    def load_state_dict(self, state):
        vars(self).update(state)


class Shared(Windy):
    def __init__(self, wind=1.0):
        super().__init__()
        del self.wind
        Shared.wind = wind


class Drift(TensorEnv):
    """Each step pays `wind`, and the observation is a view of it."""

    observation_space = Box(-100, 100, (1,), np.float32)
    action_space = Discrete(3)
    max_episode_steps, noise_size = 6, 1
    level = 0

    def __init__(self, wind=1.0):
        self.wind = wind

    def start(self, noise):
        return noise[:, 0]

    def transition(self, state, actions, noise):
        rewards = torch.as_tensor(self.wind).expand(len(state))
        return state + actions * noise[:, 0] + self.level / 4, rewards, state > 2

    def observe(self, state):
        return torch.as_tensor(self.wind).expand(len(state))[:, None]


class Forgets(Drift):
    def start(self, noise):
        self.wind = 1.0
        return super().start(noise)


class Reach(BitFlipping):
    tolerance, cost = 0.5, 0.0

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return np.abs(achieved_goal - desired_goal).max(axis=-1) < self.tolerance


class Columns(Drift):
    """It multiplies a state of two columns by `wind` as if that were one number."""

    observation_space = Box(-100, 100, (2,), np.float32)

    def start(self, noise):
        return torch.cat([noise, noise], dim=1)

    def transition(self, state, actions, noise):
        return state * self.wind, state[:, 0], state[:, 0] > 50

    def observe(self, state):
        return state
