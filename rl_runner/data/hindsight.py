"""Hindsight replay: Andrychowicz et al. (2017), "Hindsight Experience Replay"."""

import warnings
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from rl_runner.data.replay import ReplayBuffer
from rl_runner.data.transitions import Transitions
from rl_runner.spaces import ObservationLayout

Judge = Callable[[str, np.ndarray, np.ndarray], np.ndarray | None]
"""What the env's method of that name gives for achieved and desired goals, if it has one."""

_OPEN = np.iinfo(np.int64).max
_BATCHES_BETWEEN_CHECKS = 100


class HindsightBuffer(ReplayBuffer):
    """Part of each batch gets, as its goal, what some step of the same episode achieved.

    Steps are counted over the whole run, and one of all envs is a row of the ring.
    """

    def __init__(
        self, strategy: str, goals: int, judge: Judge, layout: ObservationLayout, *others: Any
    ) -> None:
        super().__init__(layout, *others)
        self.strategy, self.share, self.judge = strategy, goals / (goals + 1), judge
        self.achieved = layout.field_of("observation.achieved_goal")
        self.desired = layout.field_of("observation.desired_goal")
        self.goal_dtype = cast(Any, layout.space)["achieved_goal"].dtype
        self.first_steps = np.zeros(self.capacity, np.int64)
        self.last_steps = np.zeros(self.capacity, np.int64)
        self._until_a_check = 0.0

    def add(self, actions: np.ndarray, transitions: Transitions) -> None:
        step, slots = self.added // self.num_envs, self._slots_at(self.added)
        before = self._slots_at(self.added - self.num_envs)
        self.first_steps[slots] = np.where(self.ended[before], step, self.first_steps[before])
        self.last_steps[slots] = _OPEN
        super().add(actions, transitions)
        if transitions.any_ended:
            self._close(self.ended[slots])

    def truncate(self, envs: np.ndarray) -> None:
        super().truncate(envs)
        if self.added:
            self._close(envs)

    def take(self, slots: np.ndarray, weights: np.ndarray | None = None) -> tuple[Any, ...]:
        before, actions, rewards, after, discounts, _ = super().take(slots)
        self._check_now_and_then(after, rewards)
        generator = self.sampler.stream.generator
        chosen = generator.permutation(len(slots))[: int(self.share * len(slots))]
        if len(chosen):
            sources = self._sources(slots[chosen], generator.random(len(chosen)))
            goals = self.store.take(sources, sources)[1][self.achieved]
            achieved, had_terminated = after[self.achieved][chosen], discounts[chosen] == 0
            rewards[chosen] = self._ask("compute_reward", achieved, goals)
            if (is_done := self._ask("compute_terminated", achieved, goals)) is not None:
                if (
                    had_terminated.any()
                ):  # what the old goal did not end, such as a fall, still ends
                    own = after[chosen[had_terminated]]
                    by_goal = self._ask("compute_terminated", own[self.achieved], own[self.desired])
                    is_done[had_terminated] += by_goal == 0
                discounts[chosen] = self.gamma * (is_done == 0)
            before[self.desired][chosen] = after[self.desired][chosen] = goals
        return before, actions, rewards, after, discounts, weights

    def _sources(self, slots: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """The slots whose achieved goals these get. An open episode has its steps so far."""
        rows, newest = self.capacity // self.num_envs, self.added // self.num_envs - 1
        row, env = np.divmod(slots, self.num_envs)
        last = np.minimum(self.last_steps[slots], newest)
        if self.strategy == "future":
            first = newest - (newest - row) % rows
        elif self.strategy == "episode":
            first = np.maximum(self.first_steps[slots], newest - rows + 1)
        else:
            first = last
        return (first + (shares * (last - first + 1)).astype(np.int64)) % rows * self.num_envs + env

    def _close(self, envs: np.ndarray) -> None:
        rows, newest = self.capacity // self.num_envs, self.added // self.num_envs - 1
        for env in np.flatnonzero(envs):
            first = max(self.first_steps[newest % rows * self.num_envs + env], newest - rows + 1)
            self.last_steps[np.arange(first, newest + 1) % rows * self.num_envs + env] = newest

    def _ask(self, name: str, achieved: np.ndarray, desired: np.ndarray) -> Any:
        return self.judge(name, achieved.astype(self.goal_dtype), desired.astype(self.goal_dtype))

    def _check_now_and_then(self, after: np.ndarray, rewards: np.ndarray) -> None:
        self._until_a_check -= 1
        if self._until_a_check < 0:
            self._until_a_check = _BATCHES_BETWEEN_CHECKS
            computed = self._ask("compute_reward", after[self.achieved], after[self.desired])
            # One may differ where a goal, stored as float32, is just on a threshold.
            if len(wrong := np.flatnonzero(~np.isclose(computed, rewards, 1e-3, 1e-4))) > 1:
                self._until_a_check = np.inf
                warnings.warn(
                    f"algo.her: a step gave the reward {rewards[wrong[0]]:g}, and compute_reward "
                    f"gives {computed[wrong[0]]:g} for its goals, so relabelled rewards differ "
                    "from real ones. A wrapper of rewards must change compute_reward too.",
                    stacklevel=1,
                )

    def _arrays(self) -> dict[str, np.ndarray]:
        return super()._arrays() | {"first_steps": self.first_steps, "last_steps": self.last_steps}
