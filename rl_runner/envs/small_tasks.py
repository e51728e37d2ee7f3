"""Two well-known tasks that Gymnasium lacks: one needs memory, and one hindsight."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces


def cartpole_without_velocities(render_mode: str | None = None) -> gym.Env:
    """CartPole-v1, with both velocities shown as 0."""
    env = gym.make("CartPole-v1", render_mode=render_mode, disable_env_checker=True)
    shown = np.array([1, 0, 1, 0], np.float32)
    return gym.wrappers.TransformObservation(env, shown.__mul__, env.observation_space)


class BitFlipping(gym.Env):
    """The task of Andrychowicz et al. (2017): reach a pattern in at most `bits` flips."""

    def __init__(self, bits: int = 15) -> None:
        self.size, self.action_space = bits, spaces.Discrete(bits)
        keys = ("observation", "achieved_goal", "desired_goal")
        self.observation_space = spaces.Dict({key: spaces.MultiBinary(bits) for key in keys})

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.bits, self.goal = self.np_random.integers(2, size=(2, self.size), dtype=np.int8)
        self.bits[0] ^= (self.bits == self.goal).all()
        self.flips = 0
        return self._observation(), {}

    def step(self, action: int) -> Any:
        self.bits[action] ^= 1
        self.flips += 1
        has_won = bool(self.compute_terminated(self.bits, self.goal, {}))
        return (
            self._observation(),
            has_won - 1.0,
            has_won,
            self.flips >= self.size,
            {"is_success": has_won},
        )

    def compute_reward(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> Any:
        return self.compute_terminated(achieved_goal, desired_goal, info) - 1.0

    def compute_terminated(
        self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any
    ) -> Any:
        return (achieved_goal == desired_goal).all(axis=-1)

    def _observation(self) -> dict[str, np.ndarray]:
        bits = self.bits.copy()
        return {"observation": bits, "achieved_goal": bits, "desired_goal": self.goal.copy()}
