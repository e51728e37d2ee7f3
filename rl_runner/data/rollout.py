"""A whole rollout as one batch, with its advantages."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rl_runner.core.batches import Inputs, RolloutBatch
from rl_runner.data.returns import RewardScaler, generalized_advantages
from rl_runner.data.store import Picker, Store, observations_in

_BY_STEP = ("rewards", "values", "final_values", "terminated", "truncated")


class WholeRollout(Picker):
    """Needs the columns `log_probs` and `values`, and `final_values` where a time limit fell."""

    def __init__(
        self,
        store: Store,
        latest_values: Callable[[], np.ndarray],
        gamma: float,
        gae_lambda: float,
        normalize_rewards: bool = False,
    ) -> None:
        self.store, self.latest_values = store, latest_values
        self.gamma, self.gae_lambda = gamma, gae_lambda
        self.scaler = RewardScaler(store.num_envs, gamma) if normalize_rewards else None

    def pick(self, progress: float = 0.0) -> RolloutBatch:
        columns: dict[str, Any] = self.store.drain()
        rewards, values, final_values, terminated, truncated = (
            columns[name].reshape(-1, self.store.num_envs) for name in _BY_STEP
        )
        valid = None if "valid" not in columns or columns["valid"].all() else columns["valid"]
        following = np.concatenate([values[1:], self.latest_values()[None]])
        next_values = np.where(truncated, final_values, following)
        if self.scaler is not None:
            rewards = self.scaler.scale(rewards, terminated | truncated, valid)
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

    def inherit(self, state: dict[str, Any]) -> None:
        if self.scaler is not None and state.get("scaler"):
            self.scaler.moments.load_state_dict(state["scaler"]["moments"])

    def state_dict(self) -> dict[str, Any]:
        return {"scaler": self.scaler and self.scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if self.scaler is not None:
            self.scaler.load_state_dict(state["scaler"])
