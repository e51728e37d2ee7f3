"""Learning from a rollout in epochs of shuffled minibatches, as PPO and PQN do."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from rl_runner.algorithms.base import UpdateResult
from rl_runner.algorithms.kernels import for_first_rows, kernel
from rl_runner.algorithms.loss_terms import Metrics, PackedMetrics, loss_in
from rl_runner.algorithms.on_policy import OnPolicyAlgorithm, OnPolicySettings
from rl_runner.config.search_space import SearchSpace
from rl_runner.config.settings import setting
from rl_runner.core.batches import RolloutBatch
from rl_runner.core.tensors import to_tensors
from rl_runner.errors import InputError


@dataclass(frozen=True, kw_only=True)
class MinibatchSettings(OnPolicySettings):
    update_epochs: int = setting(10, "passes over each rollout", at_least=1)
    minibatch_size: int = setting(64, "transitions in a gradient step", at_least=1)

    def search_space(self) -> SearchSpace:
        return super().search_space() | {
            "num_steps": [16, 32, 64, 128] if self.recurrent else [128, 512, 2048],
            "minibatch_size": [64, 128, 256],
            "update_epochs": [4, 10],
        }

    def require_fit(self, num_envs: int) -> None:
        steps, size = self.num_steps, self.rows_in_a_gradient_step(num_envs)
        if self.recurrent and steps % size and size % steps:
            raise InputError(
                f"With algo.recurrent a minibatch holds whole sequences, so one of algo.num_steps="
                f"{steps} and algo.minibatch_size={size} must be a multiple of the other."
            )

    @property
    def sequence_length(self) -> int:
        return min(super().sequence_length, self.minibatch_size)

    def rows_in_a_gradient_step(self, num_envs: int) -> int:
        return min(self.minibatch_size, self.num_steps * num_envs)

    def count_gradient_steps(self, total_timesteps: int, num_envs: int) -> float:
        rollouts = super().count_gradient_steps(total_timesteps, num_envs)
        return rollouts * self.update_epochs * -(-self.num_steps * num_envs // self.minibatch_size)


SettingsT = TypeVar("SettingsT", bound=MinibatchSettings)


class MinibatchAlgorithm(OnPolicyAlgorithm[SettingsT]):
    """A subclass needs only `compute_loss`."""

    settings_class: type = MinibatchSettings

    def update(self, batch: RolloutBatch) -> UpdateResult:
        """Epochs of shuffled minibatches. The metrics are their means."""
        self.require_observed()
        done: list[PackedMetrics] = []
        for _, alike in groupby(self.minibatches(len(batch.actions)), len):
            rows = to_tensors(np.array(list(alike)), self.device)
            while len(rows):
                done.append(for_first_rows(self.update_minibatch, batch, rows))
                rows = rows[len(done[-1].values) :]
        steps = torch.cat([each.values for each in done])
        self.gradient_steps += len(steps)
        means = steps.mean(dim=0).unbind()
        return UpdateResult(dict(zip(done[-1].names, means, strict=True)), len(steps))

    def minibatches(self, size: int) -> Iterator[np.ndarray]:
        """The rows of each: whole sequences, step by step. Without memory a sequence is one row."""
        length, shuffled = self.settings.sequence_length, self.update_noise.generator.permutation
        if length > 1:  # the rollout holds each step of all envs in turn
            envs = size // self.settings.num_steps
            sequences = np.arange(size).reshape(-1, length, envs).swapaxes(0, 1).reshape(length, -1)
        count = self.settings.minibatch_size // length
        # All at once: between gradient steps, which empty the caches, a shuffle is slower.
        for order in [shuffled(size // length) for _ in range(self.settings.update_epochs)]:
            for start in range(0, len(order), count):
                chosen = order[start : start + count]
                yield sequences[:, chosen].ravel() if length > 1 else chosen

    @kernel
    def update_minibatch(self, rollout: RolloutBatch, indices: Tensor) -> PackedMetrics:
        metrics = self.compute_loss(self.minibatch_of(rollout, indices))
        self.optimizer.minimize(loss_in(metrics, "loss"))
        return PackedMetrics.of(metrics)

    def minibatch_of(self, rollout: RolloutBatch, indices: Tensor) -> RolloutBatch:
        return rollout.select(indices)

    def compute_loss(self, batch: RolloutBatch) -> Metrics:
        raise NotImplementedError
