"""What a user might write to use each feature. Stored runs hold this file's checksum: leave it."""

import os
import signal
import time
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete
from torch import nn

from rl_runner import Callback, TensorEnv
from rl_runner.algorithms import SAC, setting
from tests.resume.envs import Walk


class Fenced(Walk):
    """No push that leads further out is allowed."""

    def action_masks(self):
        return np.array([self.place > -0.2, True, self.place < 0.2])


class Geared(Walk):
    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.action_space = Dict(gear=Discrete(2), push=Box(-1, 1, (1,), np.float32))

    def step(self, action):
        self.place += float(action["push"][0]) * (1 + int(action["gear"])) / 8
        return super().step(1)


class Errand(Walk):
    observation_space = Dict(
        {key: Box(-100, 100, (1,), np.float32) for key in ("achieved_goal", "desired_goal", "left")}
    )

    def reset(self, *, seed=None, options=None):
        self.goal = 0.0
        super().reset(seed=seed)
        self.goal = self.np_random.random() - 0.5
        return self.observe(), {}

    def step(self, action):
        seen, _, terminated, truncated, _ = super().step(action)
        reward = self.compute_reward(seen["achieved_goal"], seen["desired_goal"], {})
        return seen, float(reward), False, terminated or truncated, {"is_success": reward == 0}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (np.abs(achieved_goal - desired_goal)[..., 0] < 0.2) - 1.0

    def observe(self):
        values = {"achieved_goal": self.place, "desired_goal": self.goal, "left": self.left / 8}
        return {key: np.array([value], np.float32) for key, value in values.items()}


class Wearing(Walk):
    """Saves itself, and reports a number that lasts across episodes."""

    wear = 0

    def step(self, action):
        self.wear += 1
        return *super().step(action)[:4], {"wear": self.wear}

    def state_dict(self):
        return {"place": self.place, "left": self.left, "wear": self.wear}

    def load_state_dict(self, state):
        vars(self).update(state)


def walks(num_envs, **arguments) -> gym.vector.VectorEnv:
    return gym.vector.SyncVectorEnv([lambda: Walk(**arguments)] * num_envs)


class TensorWalk(TensorEnv):
    observation_space = Box(-100, 100, (2,), np.float32)
    action_space = Discrete(3)
    max_episode_steps = 7
    noise_size = 1

    def start(self, noise):
        return noise - 0.5

    def transition(self, state, actions, noise):
        state = state + (actions.reshape(-1, 1) - 1) / 4 + (noise - 0.5) / 4
        return state, -state[:, 0].abs(), state[:, 0].abs() > 1

    def observe(self, state):
        return torch.cat([state, state * state], 1)


class Small(nn.Module):
    def __init__(self, observation_space):
        super().__init__()
        self.layer = nn.Linear(observation_space.shape[0], 4)

    def forward(self, observations):
        return self.layer(observations).tanh()


@dataclass(frozen=True, kw_only=True)
class AgreeingSettings(SAC.settings_class):
    penalty: float = setting(0.1, "weight of the critics' disagreement", at_least=0)


class Agreeing(SAC):
    settings_class = AgreeingSettings

    def compute_critic_loss(self, batch, *rest):
        metrics = super().compute_critic_loss(batch, *rest)
        spread = self.critic(batch.observations, batch.actions).var(0).mean()
        return metrics | {"critic_loss": metrics["critic_loss"] + self.settings.penalty * spread}


class CountEvaluations(Callback):
    count = 0

    def on_eval_end(self, progress, result):
        self.count += 1

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]


class StopHalfway(Callback):
    """Stops the whole command in the middle of the run that STOP_IN names, if it names one."""

    def on_collect_end(self, progress, result):
        if progress.global_step == 52 and os.getenv("STOP_IN", "<none>") in str(progress.run_dir):
            os.killpg(0, signal.SIGTERM)
            time.sleep(3)
