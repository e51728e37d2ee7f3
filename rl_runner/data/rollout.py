"""A whole rollout: as one batch with its advantages, or as it is for a method's own use."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rl_runner.core.batches import Inputs, RolloutBatch, named_extras
from rl_runner.core.rollouts import Accumulate, Rollout, accumulate, generalized_advantages
from rl_runner.core.tensors import Observations, from_leaves, leaves_of, mapped
from rl_runner.data.store import Block, ScalingPicker, Store, observations_in

_BY_STEP = ("rewards", "values", "final_values", "terminated", "truncated")


class WholeRollout(ScalingPicker):
    """Needs the columns `log_probs` and `values`, and `final_values` where a time limit fell."""

    def __init__(
        self,
        store: Store,
        latest_values: Callable[[], np.ndarray],
        gamma: float,
        gae_lambda: float,
        extras: Sequence[str] = (),
        accumulate: Accumulate = accumulate,
    ) -> None:
        self.store, self.latest_values = store, latest_values
        self.gamma, self.gae_lambda, self.extras = gamma, gae_lambda, extras
        self.accumulate = accumulate

    def pick(self, progress: float = 0.0) -> Any:
        columns: dict[str, Any] = self.store.drain()
        _, values, *_ = by_step = self._by_step(columns)
        valid = None if "valid" not in columns or columns["valid"].all() else columns["valid"]
        advantages: Any = generalized_advantages(
            *by_step, self.gamma, self.gae_lambda, self.accumulate
        )
        if valid is not None:  # so that even a loss which overlooks it finds nothing to learn
            advantages.flat[~valid] = 0
        return RolloutBatch(
            _inputs_in(columns).joined(),
            columns["actions"],
            columns["log_probs"],
            advantages.ravel(),
            (advantages + values).ravel(),
            valid,
            named_extras(self.extras, columns.get("extras")),
        )

    def _by_step(
        self, columns: Block
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        rewards, values, final_values, terminated, truncated = (
            columns[name].reshape(-1, self.store.num_envs) for name in _BY_STEP
        )
        following = np.concatenate([values[1:], self.latest_values()[None]])
        if self.scale is not None:
            self.scale.notice(columns, self.accumulate)
            rewards = self.scale.scaled(rewards)
        return rewards, values, np.where(truncated, final_values, following), terminated, truncated


class RolloutAsItIs(WholeRollout):
    """Also needs the raw `next_observations`, which it has `prepare`d, and any `next_carry`."""

    def __init__(self, prepare: Callable[[np.ndarray], Observations], *arguments: Any) -> None:
        super().__init__(*arguments)
        self.prepare = prepare

    def pick(self, progress: float = 0.0) -> Rollout:
        columns: dict[str, Any] = self.store.drain()
        rewards, values, next_values, terminated, truncated = self._by_step(columns)
        inputs = _inputs_in(columns)
        fields = (
            inputs.joined(),
            columns["actions"],
            columns["log_probs"],
            rewards.ravel(),
            values.ravel(),
            self._after(inputs, columns).joined(),
            np.where(terminated, 0, next_values).ravel(),
            columns["terminated"],
            columns["truncated"],
            columns.get("valid", np.ones(truncated.size, bool)),
            named_extras(self.extras, columns.get("extras")),
        )
        return Rollout(*mapped(lambda rows: rows.reshape(*values.shape, *rows.shape[1:]), fields))

    def _after(self, inputs: Inputs, columns: Block) -> Inputs:
        """Within an episode it is what the next step saw, under the statistics of that moment."""
        count, leaves = self.store.num_envs, leaves_of(self.prepare(columns["next_observations"]))
        goes_on = np.flatnonzero(~(columns["terminated"] | columns["truncated"])[:-count])
        for after, before in zip(leaves, leaves_of(inputs.seen), strict=True):
            after[goes_on] = before[goes_on + count]
        serials = None if inputs.serials is None else inputs.serials + 1
        return Inputs(from_leaves(leaves), None, columns.get("next_carry"), serials)


def _inputs_in(columns: Block) -> Inputs:
    return Inputs(observations_in(columns), None, columns.get("carry"), columns.get("serials"))
