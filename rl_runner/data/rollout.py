"""A whole rollout as one batch, with its advantages."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rl_runner.core.batches import Inputs, RolloutBatch
from rl_runner.data.returns import generalized_advantages
from rl_runner.data.reward_scale import ScalingPicker
from rl_runner.data.store import Store, observations_in

_BY_STEP = ("rewards", "values", "final_values", "terminated", "truncated")


class WholeRollout(ScalingPicker):
    """Needs the columns `log_probs` and `values`, and `final_values` where a time limit fell."""

    def __init__(
        self,
        store: Store,
        latest_values: Callable[[], np.ndarray],
        gamma: float,
        gae_lambda: float,
    ) -> None:
        self.store, self.latest_values = store, latest_values
        self.gamma, self.gae_lambda = gamma, gae_lambda

    def pick(self, progress: float = 0.0) -> RolloutBatch:
        columns: dict[str, Any] = self.store.drain()
        rewards, values, final_values, terminated, truncated = (
            columns[name].reshape(-1, self.store.num_envs) for name in _BY_STEP
        )
        valid = None if "valid" not in columns or columns["valid"].all() else columns["valid"]
        following = np.concatenate([values[1:], self.latest_values()[None]])
        next_values = np.where(truncated, final_values, following)
        if self.scale is not None:
            self.scale.notice(columns)
            rewards = self.scale.scaled(rewards)
        advantages = generalized_advantages(
            rewards, values, next_values, terminated, truncated, self.gamma, self.gae_lambda
        )
        if valid is not None:  # so that even a loss which overlooks it finds nothing to learn
            advantages.flat[~valid] = 0
        inputs = Inputs(
            observations_in(columns), None, columns.get("carry"), columns.get("serials")
        )
        return RolloutBatch(
            inputs.joined(),
            columns["actions"],
            columns["log_probs"],
            advantages.ravel(),  # type: ignore[arg-type]
            (advantages + values).ravel(),
            valid,
        )
