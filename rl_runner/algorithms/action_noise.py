"""The noise that continuous actions are explored with, before it is scaled."""

import math

import numpy as np
import torch
from torch import Tensor

from rl_runner.core.randomness import Stream

_MEMORIES = (0.3, 1, 3, 10, 30, 100, 300)  # in steps


class GaussianNoise:
    def __init__(self, stream: Stream, action_size: int) -> None:
        self.stream, self.action_size = stream, action_size

    def draw(self, num_envs: int) -> Tensor:
        return self.stream.normal(num_envs, self.action_size)

    def reset(self, envs: np.ndarray) -> None:
        """The masked envs start new episodes."""

    def meet_envs(self, count: int) -> None:
        """Its draws will be for so many."""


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


class ColoredNoise(GaussianNoise):
    """Standard normal at each step, with a spectrum of 1/f^color (Eberhard et al., 2023).

    It is a sum of processes that forget at different rates, so it needs no episode's length.
    """

    def __init__(self, stream: Stream, action_size: int, color: float) -> None:
        super().__init__(stream, action_size)
        decays = np.exp(-1 / np.array(_MEMORIES))
        columns = [decays, np.sqrt(1 - decays**2), np.sqrt(_variances(decays, color))]
        self.decays, self.gains, self.weights = torch.tensor(
            np.array(columns, np.float32)[..., None, None], device=stream.device
        )
        self.values = self.decays.new_zeros(len(decays), 0, action_size)

    def meet_envs(self, count: int) -> None:
        if self.values.shape[1] != count:
            self.values = self.stream.normal(len(self.values), count, self.action_size)

    def draw(self, num_envs: int) -> Tensor:
        self.meet_envs(num_envs)
        self.values.mul_(self.decays).addcmul_(self.stream.normal(*self.values.shape), self.gains)
        return (self.values * self.weights).sum(dim=0)

    def state_dict(self) -> dict[str, Tensor]:
        return {"values": self.values}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self.values = state["values"].to(self.stream.device, copy=True)


def _variances(decays: np.ndarray, color: float) -> np.ndarray:
    """Shares of 1 that fit the spectrum by least squares, from periods of 2 to 1,000 steps."""
    frequencies = 2 * np.pi / np.geomspace(2, 1000, 64)[:, None]
    spectra = (1 - decays**2) / (1 + decays**2 - 2 * decays * np.cos(frequencies))
    relative = spectra * frequencies**color
    shares = np.ones(len(decays))
    for _ in range(500):  # by multiplying, which keeps each share above 0
        shares *= relative.sum(axis=0) / (relative.T @ (relative @ shares))
    return shares / shares.sum()
