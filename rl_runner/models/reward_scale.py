"""A running scale that takes the unit out of rewards. It has no prior and no epsilon."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from rl_runner.core.rollouts import Accumulate, Rollout, accumulate
from rl_runner.core.tensors import to_array, to_tensors
from rl_runner.models.moments import CLIP, LARGEST_RETURN

_LEAST_SHARE_OF_A_VALUE = 0.01


class RewardScale:
    """The deviation of the discounted return, G <- gamma G + r, over all steps so far.

    If it `is_robust`, it is also large enough that no return seen exceeds `LARGEST_RETURN`, as in
    SimbaV2 (Lee et al., 2025). Then no reward is clipped, however rare it is.
    """

    def __init__(self, num_envs: int, gamma: float, is_robust: bool) -> None:
        self.gamma, self.is_robust = gamma, is_robust
        self.returns, self.ages = np.zeros(num_envs), np.zeros(num_envs)
        self.count, self.mean, self.variance, self.peak = 0.0, 0.0, 0.0, 0.0
        self.waiting: list[np.ndarray] = []
        """Returns are summed only for a batch, since a log or a timer may cut blocks anywhere."""

    def notice(self, block: dict[str, np.ndarray], accumulate: Accumulate = accumulate) -> None:
        returns = block["rewards"].reshape(-1, len(self.returns)).astype(np.float64)
        ends = (block["terminated"] | block["truncated"]).reshape(returns.shape)
        returns[0] += self.gamma * self.returns
        if len(returns) > 1:
            accumulate(returns, self.gamma * ~np.roll(ends, 1, axis=0))
        self.returns = returns[-1]
        if np.count_nonzero(ends):
            self._end_episodes(returns, ends, ends & ~block["terminated"].reshape(ends.shape))
        self.ages += len(returns)
        rows = returns.ravel()
        self.waiting.append(rows[block["valid"]] if "valid" in block else rows)

    def take_in(self, steps: Iterable[dict[str, np.ndarray]]) -> None:
        """Those of other envs than its own, which may be many more."""
        own = self.returns, self.ages
        for number, block in enumerate(steps):
            if not number:
                self.returns, self.ages = np.zeros((2, len(block["rewards"])))
            self.notice(block)
            self._add(self.waiting.pop())
        self.returns, self.ages = own

    def allow_for(self, sums: np.ndarray, discounts: np.ndarray) -> None:
        """For the values that these sums of rewards would have, if each came again and again."""
        values = np.abs(sums) / np.maximum(1 - discounts, _LEAST_SHARE_OF_A_VALUE)
        self.peak = max(self.peak, float(values.max(initial=0)))

    def scaled(self, rewards: np.ndarray) -> np.ndarray:
        """All are 0 until there is something to measure them by."""
        if waiting := self.waiting:
            self._add(np.concatenate(waiting) if len(waiting) > 1 else waiting[0])
            waiting.clear()
        scale = math.sqrt(self.variance)
        if self.is_robust or not scale:  # under hindsight, the env itself may never have paid
            scale = max(scale, self.peak / LARGEST_RETURN)
        # In float64, since the inverse of a faint reward such as exp(-100) overflows float32.
        scaled = np.divide(rewards, scale or math.inf, dtype=np.float64).astype(np.float32)
        return scaled if self.is_robust else scaled.clip(-CLIP, CLIP)

    def _end_episodes(self, returns: np.ndarray, ends: np.ndarray, truncated: np.ndarray) -> None:
        """The arguments are [steps, envs]. Steps are counted from the block's start."""
        steps = np.arange(1, len(ends) + 1)[:, None]
        starts = np.maximum.accumulate(np.vstack([-self.ages, np.where(ends, steps, -np.inf)]))
        # A value goes on past a time limit, so it exceeds the return of a short episode.
        self.allow_for(returns[truncated], self.gamma ** (steps - starts[:-1])[truncated])
        self.returns, self.ages = self.returns * ~ends[-1], -starts[-1]

    def _add(self, returns: np.ndarray) -> None:
        if not (count := len(returns)):
            return
        mean = float(returns.sum()) / count
        centred = returns - mean
        self.count += count
        share, shift = count / self.count, mean - self.mean
        own = float(centred.dot(centred)) / count + shift * shift * (1 - share)
        self.variance += (own - self.variance) * share
        self.mean += shift * share
        self.peak = max(self.peak, float(np.abs(returns).max()))

    def inherit(self, state: dict[str, Any]) -> None:
        """Another run's statistics, without its open episodes."""
        vars(self).update(state["moments"])
        self.waiting = [np.array(state["waiting"], np.float64)] if state["waiting"] else []

    def state_dict(self) -> dict[str, Any]:
        moments = {name: getattr(self, name) for name in ("count", "mean", "variance", "peak")}
        return {
            "returns": self.returns.tolist(),
            "ages": self.ages.tolist(),
            "moments": moments,
            "waiting": np.concatenate([[], *self.waiting]).tolist(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.returns, self.ages = np.array(state["returns"]), np.array(state["ages"])
        self.inherit(state)


class ReturnScale(RewardScale):
    """For a method's own rewards or costs. Give it every rollout once."""

    def __init__(self, gamma: float) -> None:
        super().__init__(0, gamma, is_robust=True)

    def __call__(self, rollout: Rollout) -> Rollout:
        """The same, with its rewards scaled."""
        if not len(self.returns):
            self.returns, self.ages = np.zeros((2, rollout.rewards.shape[1]))
        fields = ("rewards", "terminated", "truncated", "valid")
        block = {name: to_array(getattr(rollout, name).detach()).ravel() for name in fields}
        self.notice(block)
        rewards = to_tensors(self.scaled(block["rewards"]), rollout.rewards.device)
        return rollout._replace(rewards=rewards.view_as(rollout.rewards))
