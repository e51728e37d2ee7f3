"""The steps of one on-policy rollout."""

from typing import Any

import numpy as np
import torch

from rl_runner.core.batches import RolloutBatch
from rl_runner.core.tensors import from_leaves, leaves_of, to_tensors
from rl_runner.data.returns import RewardScaler, generalized_advantages
from rl_runner.data.transitions import Transitions
from rl_runner.errors import RunError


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
        self.skipped = np.zeros(shape, bool)
        self.count = 0
        # [steps, envs, ...]: actions, log-probabilities, values, then the observation's leaves.
        self.columns: list[np.ndarray] = []

    @property
    def is_full(self) -> bool:
        return self.count == len(self.rewards)

    def add(
        self, observations: Any, decision: tuple[np.ndarray, ...], transitions: Transitions
    ) -> None:
        """Store prepared observations and the (actions, log-probabilities, values) for them."""
        step, parts = self.count, (*decision, *leaves_of(observations))
        if not step:  # new ones, since a batch shares their memory
            self.columns = [np.empty((len(self.rewards), *p.shape), p.dtype) for p in parts]
        for column, part in zip(self.columns, parts, strict=False):
            column[step] = part
        self.rewards[step], self.count = transitions.rewards, step + 1
        if transitions.any_ended:
            self.terminated[step] = transitions.terminated
            if transitions.skipped is not None:
                self.skipped[step] = transitions.skipped

    def truncate(self, envs: np.ndarray, final_values: np.ndarray) -> None:
        """End the episodes of the masked `envs` at the latest step, bootstrapping from values."""
        step = self.count - 1
        if step >= 0:
            envs = envs & ~self.truncated[step]
            self.truncated[step, envs] = True
            self.final_values[step, envs] = final_values[envs]

    def finish(self, last_values: np.ndarray) -> RolloutBatch:
        """Empty the buffer into a batch. `last_values` are those of the current observations."""
        actions, log_probs, values, *leaves = self.columns
        values = values.reshape(self.rewards.shape)
        next_values = np.concatenate([values[1:], last_values[None]])
        np.copyto(next_values, self.final_values, where=self.truncated)
        rewards, terminated, truncated = self.rewards, self.terminated, self.truncated
        if self.scaler is not None:
            rewards = self.scaler.scale(rewards, terminated | truncated, self.skipped)
        advantages = generalized_advantages(
            rewards, values, next_values, terminated, truncated, self.gamma, self.gae_lambda
        )
        rows = self._rows_of_transitions()
        columns = (actions, log_probs, advantages, advantages + values, *leaves)
        tensors = [to_tensors(c.reshape(-1, *c.shape[2:])[rows], self.device) for c in columns]
        self.count, self.columns = 0, []
        for flags in (terminated, truncated, self.skipped):
            flags.fill(False)
        return RolloutBatch(from_leaves(tensors[4:]), *tensors[:4])

    def _rows_of_transitions(self) -> np.ndarray | slice:
        """A batch has a fixed size, so evenly spread transitions stand in for the skipped steps."""
        if not (skipped := self.skipped.ravel()).any():
            return slice(None)
        rows, real, holes = np.arange(len(skipped)), np.flatnonzero(~skipped), skipped.sum()
        if not len(real):
            raise RunError("every env spent the whole rollout on a reset. Raise algo.num_steps")
        rows[skipped] = real[(2 * np.arange(holes) + 1) * len(real) // (2 * holes)]
        return rows

    def state_dict(self) -> dict[str, Any]:
        return {
            "steps": [torch.from_numpy(column[: self.count].copy()) for column in self.columns],
            "skipped": np.flatnonzero(self.skipped).tolist(),
            "scaler": self.scaler and self.scaler.state_dict(),
            **{name: torch.from_numpy(array) for name, array in self._arrays().items()},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for saved in (column.numpy() for column in state["steps"]):
            self.count = len(saved)
            self.columns.append(np.empty((len(self.rewards), *saved.shape[1:]), saved.dtype))
            self.columns[-1][: self.count] = saved
        self.skipped.flat[state["skipped"]] = True
        if self.scaler is not None:
            self.scaler.load_state_dict(state["scaler"])
        for name, array in self._arrays().items():
            array[:] = state[name].numpy()

    def _arrays(self) -> dict[str, np.ndarray]:
        names = ("rewards", "terminated", "truncated", "final_values")
        return {name: getattr(self, name) for name in names}
