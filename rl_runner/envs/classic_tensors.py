"""Two of Gymnasium's classic control tasks as tensor envs, with the same rules and spaces."""

import math

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from rl_runner.envs.tensor_env import TensorEnv


class CartPole(TensorEnv):
    """CartPole-v1, after Barto, Sutton and Anderson (1983)."""

    gravity, cart_mass, pole_mass, half_length, force, seconds = 9.8, 1.0, 0.1, 0.5, 10.0, 0.02
    furthest, steepest = 2.4, math.radians(12)
    _high = np.array([2 * furthest, np.inf, 2 * steepest, np.inf], np.float32)

    observation_space = spaces.Box(-_high, _high)
    action_space = spaces.Discrete(2)
    max_episode_steps = 500
    noise_size = 4

    def start(self, noise: Tensor) -> Tensor:
        return 0.1 * noise - 0.05

    def transition(
        self, state: Tensor, actions: Tensor, noise: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        _, speed, angle, spin = state.unbind(1)
        sin, cos = angle.sin(), angle.cos()
        mass, moment = self.cart_mass + self.pole_mass, self.pole_mass * self.half_length
        push = (self.force * (2 * actions - 1) + moment * spin**2 * sin) / mass
        inertia = self.half_length * (4 / 3 - self.pole_mass * cos**2 / mass)
        turning = (self.gravity * sin - cos * push) / inertia
        acceleration = push - moment * turning * cos / mass
        changes = [self.seconds * rate for rate in (speed, acceleration, spin, turning)]
        state = state + torch.stack(changes, dim=1)
        has_failed = (state[:, 0].abs() > self.furthest) | (state[:, 2].abs() > self.steepest)
        return state, torch.ones_like(speed), has_failed

    def observe(self, state: Tensor) -> Tensor:
        return state


class Pendulum(TensorEnv):
    """Pendulum-v1: a rod of unit mass and length, which is to be swung up and held there."""

    fastest, seconds = 8.0, 0.05
    _high = np.array([1, 1, fastest], np.float32)

    observation_space = spaces.Box(-_high, _high)
    action_space = spaces.Box(-2, 2, (1,))
    max_episode_steps = 200
    noise_size = 2

    def __init__(self, g: float = 10.0) -> None:
        self.g = g

    def start(self, noise: Tensor) -> dict[str, Tensor]:
        return {"angle": math.pi * (2 * noise[:, 0] - 1), "spin": 2 * noise[:, 1] - 1}

    def transition(
        self, state: dict[str, Tensor], actions: Tensor, noise: Tensor
    ) -> tuple[dict[str, Tensor], Tensor, Tensor]:
        angle, spin, torque = state["angle"], state["spin"], actions[:, 0]
        from_the_top = (angle + math.pi) % (2 * math.pi) - math.pi
        cost = from_the_top**2 + 0.1 * spin**2 + 0.001 * torque**2
        spin = spin + self.seconds * (1.5 * self.g * angle.sin() + 3 * torque)
        spin = spin.clamp(-self.fastest, self.fastest)
        following = {"angle": from_the_top + self.seconds * spin, "spin": spin}
        return following, -cost, torch.zeros_like(cost, dtype=torch.bool)

    def observe(self, state: dict[str, Tensor]) -> Tensor:
        return torch.stack([state["angle"].cos(), state["angle"].sin(), state["spin"]], dim=1)
