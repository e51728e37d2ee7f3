"""Small envs that need a mask, memory, hindsight or mixed actions, and that check their actions."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv, VectorEnv

from rl_runner import TensorEnv
from rl_runner.envs.small_tasks import BitFlipping
from rl_runner.spaces import ActionLayout

ACTIONS = {
    "discrete": spaces.Discrete(5, start=2),
    "multi_discrete": spaces.MultiDiscrete([3, 2]),
    "multi_binary": spaces.MultiBinary(2),
    "mixed": spaces.Dict(
        gear=spaces.Discrete(3, start=1),
        rest=spaces.Tuple([spaces.Box(2, 4, (1, 2)), spaces.MultiBinary(2)]),
    ),
}


def indices_of(action):
    if isinstance(action, dict):
        return [action["gear"] - 1, *action["rest"][1]]
    return np.ravel(action) if np.ndim(action) else [action - 2]


class Forbidding(gym.Env):
    """Raises at a forbidden action. Episodes end either way, and the last mask may be empty."""

    def __init__(self, actions="discrete", source="method", fault=None):
        self.action_space, self.source, self.fault = ACTIONS[actions], source, fault
        self.counts = ActionLayout(self.action_space).counts
        self.observation_space = spaces.Box(0, 9, (1,))
        if source == "observation":
            mask = spaces.MultiBinary(sum(self.counts))
            self.observation_space = spaces.Dict(age=self.observation_space, action_mask=mask)
        if source == "method":
            self.action_masks = lambda: self.mask
        if source == "attribute":
            self.action_masks = None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self.show(False)

    def step(self, action):
        assert self.action_space.contains(action), action
        chosen = np.cumsum([0, *self.counts[:-1]]) + indices_of(action)
        assert self.mask[chosen].all(), f"{action} is forbidden"
        self.age += 1
        terminated = self.np_random.random() < 0.15
        observation, info = self.show(terminated)
        return observation, float(chosen.sum()), terminated, self.age == 6, info

    def show(self, is_over):
        parts = [self.np_random.permutation(count) < (count + 1) // 2 for count in self.counts]
        self.mask = np.concatenate(parts).astype(np.int8) * (not is_over)
        if self.age == 3 and self.fault:
            self.mask = {"empty": self.mask * 0, "long": np.ones(9)}[self.fault]
        age = np.float32([self.age])
        if self.source == "attribute":
            self.action_masks = self.mask
        if self.source == "observation":
            return {"age": age, "action_mask": self.mask}, {}
        return age, {"action_mask": self.mask} if self.source == "info" else {}


def forbidding_batch(num_envs, mode, wrapped=False, **options) -> VectorEnv:
    env = SyncVectorEnv([lambda: Forbidding(**options)] * num_envs, autoreset_mode=mode)
    return gym.vector.VectorWrapper(env) if wrapped else env


class TensorForbidding(TensorEnv):
    """Only the gear that it shows is allowed, and any other gives a reward that ends the run."""

    observation_space = spaces.Dict(age=spaces.Box(0, 9, (1,)), action_mask=spaces.MultiBinary(3))
    action_space = spaces.Dict(gear=spaces.Discrete(3), push=spaces.Box(2, 4, (1,)))
    max_episode_steps, noise_size = 5, 1

    def start(self, noise):
        return (noise[:, 0] * 3).long()

    def transition(self, state, actions, noise):
        rewards = torch.where(actions["gear"] == state, actions["push"][:, 0], torch.nan)
        return self.start(noise), rewards, noise[:, 0] < 0.1

    def observe(self, state):
        return {"age": torch.zeros(len(state), 1), "action_mask": state[:, None] == torch.arange(3)}


class Doors(gym.Env):
    """It shows one of three doors, once. Three steps later that door pays, or if it is locked, the
    next one does. Only the mask says which is locked, and trying that door raises.
    """

    observation_space, action_space = spaces.Box(0, 1, (4,)), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.door, self.locked = self.np_random.integers(3, size=2)
        self.age = 0
        return np.eye(4, dtype=np.float32)[self.door], {}

    def action_masks(self):
        return (np.arange(3) != self.locked) | (self.age < 3)

    def step(self, action):
        assert self.action_masks()[action]
        self.age += 1
        has_won = self.age == 4 and action == (self.door + (self.door == self.locked)) % 3
        return np.float32([0, 0, 0, self.age / 4]), float(has_won), self.age == 4, False, {}


class Aiming(gym.Env):
    """Pays 1 for naming the side that it shows, less the distance of a throw from its spot."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Tuple([spaces.Discrete(2), spaces.Box(10, 14, (1,))])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.spot = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.spot, {}

    def step(self, action):
        assert self.action_space.contains(action)
        (side, throw), spot = action, float(self.spot[0])
        return self.spot, (side == (spot > 0)) - abs(throw[0] - 12 - spot), True, False, {}


class Bits(BitFlipping):
    """With `continuous`, the largest of the actions' numbers says which bit."""

    def __init__(self, continuous=False, scale=1.0):
        super().__init__(3)
        self.scale = scale
        if continuous:
            self.action_space = spaces.Box(-1, 1, (3,))

    def step(self, action):
        observation, reward, *rest = super().step(action.argmax() if action.ndim else action)
        return observation, reward * self.scale, *rest


class Informed(Bits):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return info["cost"]


def bits_batch(num_envs) -> VectorEnv:
    return gym.vector.VectorWrapper(SyncVectorEnv([Bits] * num_envs))
