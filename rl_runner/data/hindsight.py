"""Hindsight replay: Andrychowicz et al. (2017), "Hindsight Experience Replay"."""

from typing import Any

import numpy as np

from rl_runner.data.goal_rules import GoalRules, Judge
from rl_runner.data.replay import ReplayBuffer
from rl_runner.data.transitions import Transitions
from rl_runner.spaces import ObservationLayout

_OPEN = np.iinfo(np.int64).max


class HindsightBuffer(ReplayBuffer):
    """Part of each batch gets, as its goal, what some step of the same episode achieved.

    Steps are counted over the whole run, and one of all envs is a row of the ring.
    """

    def __init__(
        self, strategy: str, goals: int, judge: Judge, layout: ObservationLayout, *others: Any
    ) -> None:
        super().__init__(layout, *others)
        self.strategy, self.share = strategy, goals / (goals + 1)
        self.rules = GoalRules(judge, layout)
        self.first_steps = np.zeros(self.capacity, np.int64)
        self.last_steps = np.zeros(self.capacity, np.int64)

    def add(self, actions: np.ndarray, transitions: Transitions) -> None:
        self.rules.observe(transitions)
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
        generator = self.sampler.stream.generator
        chosen = generator.permutation(len(slots))[: int(self.share * len(slots))]
        if len(chosen):
            sources = self._sources(slots[chosen], generator.random(len(chosen)))
            achieved, desired = self.rules.achieved, self.rules.desired
            goals = self.store.take(sources, sources)[1][achieved]
            rewards[chosen], terminated = self.rules.outcomes(
                self.rules.real(before, after, rewards, discounts == 0, chosen), goals
            )
            discounts[chosen] = self.gamma * ~terminated
            before[desired][chosen] = after[desired][chosen] = goals
        return before, actions, rewards, after, discounts, weights

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"rules": self.rules.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.rules.load_state_dict(state["rules"])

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

    def _arrays(self) -> dict[str, np.ndarray]:
        return super()._arrays() | {"first_steps": self.first_steps, "last_steps": self.last_steps}
