"""A user's own file of wrappers and networks."""

from pathlib import Path

import gymnasium as gym
import torch
from torch import nn

from rl_runner.models import TD3Actor, TD3Critic


class Impostor:
    def __init__(self, *arguments, **keywords):
        Path("called").touch()


def impostor(*arguments, **keywords):
    Path("called").touch()


class Pay(gym.RewardWrapper):
    def __init__(self, env, times=1, plus=0):
        super().__init__(env)
        self.times, self.plus = times, plus

    def reward(self, reward):
        return reward * self.times + self.plus


class Network(nn.Module):
    def __init__(self, observation_size, output_size):
        super().__init__()
        self.mine = nn.Linear(observation_size, output_size)

    def forward(self, observations):
        return self.mine(observations)


class Regularised(Network):
    def __init__(self, observation_size, output_size):
        super().__init__(observation_size, output_size)
        self.before = nn.Sequential(nn.BatchNorm1d(observation_size), nn.Dropout(0.5))

    def forward(self, observations):
        return self.mine(self.before(observations))


class Critic(Network):
    def __init__(self, observation_size, action_size):
        super().__init__(observation_size + action_size, 1)

    def forward(self, observations, actions):
        return self.mine(torch.cat([observations, actions], dim=1))


class TooWide(Network):
    def __init__(self, observation_size, output_size):
        super().__init__(observation_size, output_size + 1)


class Pushy(TD3Actor):
    def loss(self, observations, critic):
        return -self.act(observations).mean()


class Optimist(TD3Critic):
    def get_bellman_target(self, batch, next_actions):
        return torch.full_like(batch.rewards, 42)


class Demanding(TD3Critic):
    def __init__(self, network, temperature):
        super().__init__(network)
