"""The noise that a deterministic actor explores with, before it is scaled."""

import math

import numpy as np
import torch
from torch import Tensor

from rl_runner.core.randomness import Stream


class GaussianNoise:
    def __init__(self, stream: Stream, action_size: int) -> None:
        self.stream, self.action_size = stream, action_size

    def draw(self, num_envs: int) -> Tensor:
        return self.stream.normal(num_envs, self.action_size)

    def reset(self, envs: np.ndarray) -> None:
        """The masked envs start new episodes."""


class OrnsteinUhlenbeckNoise(GaussianNoise):
    """A random walk that is pulled back to 0, one for each env: x += -theta x dt + sqrt(dt) N."""

    def __init__(self, stream: Stream, action_size: int, theta: float, dt: float) -> None:
        super().__init__(stream, action_size)
        self.decay, self.step_size = 1 - theta * dt, math.sqrt(dt)
        self.values = torch.zeros(1, action_size, device=stream.device)  # broadcasts over the envs

    def draw(self, num_envs: int) -> Tensor:
        self.values = (self.decay * self.values).add(super().draw(num_envs), alpha=self.step_size)
        return self.values

    def reset(self, envs: np.ndarray) -> None:
        ended = torch.from_numpy(envs[:, None]).to(self.stream.device)
        self.values = torch.where(ended, 0.0, self.values)

    def state_dict(self) -> dict[str, Tensor]:
        return {"values": self.values}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self.values = state["values"].to(self.stream.device, copy=True)
