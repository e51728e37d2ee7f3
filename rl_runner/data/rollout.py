"""The steps of one on-policy rollout."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl_runner.core.batches import RolloutBatch
from rl_runner.core.tensors import Observations, leaves_of, to_array, to_tensors
from rl_runner.data.returns import RewardScaler, generalized_advantages
from rl_runner.data.transitions import Transitions


class RolloutBuffer:
    def __init__(
        self,
        num_steps: int,
        num_envs: int,
        gamma: float,
        gae_lambda: float,
        normalize_rewards: bool,
        device: torch.device,
    ) -> None:
        self.gamma, self.gae_lambda, self.device = gamma, gae_lambda, device
        self.scaler = RewardScaler(num_envs, gamma) if normalize_rewards else None
        shape = (num_steps, num_envs)
        self.rewards = np.zeros(shape, np.float32)
        self.terminated = np.zeros(shape, bool)
        self.truncated = np.zeros(shape, bool)
        self.final_values = np.zeros(shape, np.float32)
        # For each step: actions, log-probabilities, values, then the observation's leaves.
        self.steps: list[tuple[Tensor, ...]] = []

    @property
    def is_full(self) -> bool:
        return len(self.steps) == len(self.rewards)

    def add(
        self,
        observations: Observations,
        decision: tuple[Tensor, Tensor, Tensor],
        transitions: Transitions,
    ) -> None:
        """Store prepared observations and the (actions, log-probabilities, values) for them."""
        step = len(self.steps)
        self.steps.append((*decision, *leaves_of(observations)))
        self.rewards[step] = transitions.rewards
        if transitions.any_ended:
            self.terminated[step] = transitions.terminated

    def truncate(self, envs: np.ndarray, final_values: Tensor) -> None:
        """End the episodes of the masked `envs` at the latest step, bootstrapping from values."""
        step = len(self.steps) - 1
        if step >= 0:
            envs = envs & ~self.truncated[step]
            self.truncated[step, envs] = True
            self.final_values[step, envs] = to_array(final_values)[envs]

    def finish(self, last_values: Tensor) -> RolloutBatch:
        """Empty the buffer into a batch. `last_values` are those of the current observations."""
        actions, log_probs, flat_values, *leaves = map(torch.cat, zip(*self.steps, strict=True))
        values = to_array(flat_values).reshape(self.rewards.shape)
        next_values = np.concatenate([values[1:], to_array(last_values)[None]])
        np.copyto(next_values, self.final_values, where=self.truncated)
        rewards, terminated, truncated = self.rewards, self.terminated, self.truncated
        if self.scaler is not None:
            rewards = self.scaler.scale(rewards, terminated | truncated)
        advantages = generalized_advantages(
            rewards, values, next_values, terminated, truncated, self.gamma, self.gae_lambda
        )
        self.steps.clear()
        terminated.fill(False)
        truncated.fill(False)
        return RolloutBatch(
            tuple(leaves) if len(leaves) > 1 else leaves[0],
            actions,
            log_probs,
            to_tensors(advantages.ravel(), self.device),
            to_tensors((advantages + values).ravel(), self.device),
        )

    def state_dict(self) -> dict[str, Any]:
        return {
            "steps": [torch.stack(column) for column in zip(*self.steps, strict=True)],
            "scaler": self.scaler and self.scaler.state_dict(),
            **{name: torch.from_numpy(array) for name, array in self._arrays().items()},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        columns = (column.to(self.device, copy=True) for column in state["steps"])
        self.steps = list(zip(*columns, strict=True))
        if self.scaler is not None:
            self.scaler.load_state_dict(state["scaler"])
        for name, array in self._arrays().items():
            array[:] = state[name].numpy()

    def _arrays(self) -> dict[str, np.ndarray]:
        names = ("rewards", "terminated", "truncated", "final_values")
        return {name: getattr(self, name) for name in names}
