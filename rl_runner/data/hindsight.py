"""Hindsight replay: Andrychowicz et al. (2017), "Hindsight Experience Replay"."""

from typing import Any

import numpy as np

from rl_runner.core.tensors import array_state, load_array_state
from rl_runner.data.goal_rules import GoalRules
from rl_runner.data.replay import SingleSteps
from rl_runner.data.samplers import UniformSampler
from rl_runner.data.store import Block, Store, steps_of

_OPEN = np.iinfo(np.int64).max


class Hindsight(SingleSteps):
    """Part of each batch gets, as its goal, what some step of the same episode achieved.

    Steps are counted over the whole run, and one of all envs is a row of the ring.
    """

    def __init__(
        self,
        store: Store,
        sampler: UniformSampler,
        gamma: float,
        strategy: str,
        goals: int,
        rules: GoalRules,
    ) -> None:
        super().__init__(store, sampler, gamma)
        self.strategy, self.share, self.rules = strategy, goals / (goals + 1), rules
        self.num_envs, self.rows = store.num_envs, store.capacity // store.num_envs
        # For each slot, the first and the last step of its episode.
        self.first_steps, self.last_steps = np.zeros((2, store.capacity), np.int64)
        self._open_since = np.zeros(store.num_envs, np.int64)

    @property
    def _newest(self) -> int:
        return self.store.added // self.num_envs - 1

    def notice(self, block: Block, slots: slice) -> None:
        super().notice(block, slots)
        first = (self.store.added - len(block["rewards"])) // self.num_envs
        for number, step in enumerate(steps_of(block, self.num_envs), first):
            self.rules.observe(step)
            start = number % self.rows * self.num_envs
            own = slice(start, start + self.num_envs)
            self.first_steps[own], self.last_steps[own] = self._open_since, _OPEN
            self._close(step["terminated"] | step["truncated"], number)

    def truncate(self, envs: np.ndarray) -> None:
        self._close(envs, self._newest)

    def take(self, slots: np.ndarray, weights: np.ndarray | None = None) -> Any:
        batch, rules, generator = (
            super().take(slots, weights),
            self.rules,
            self.sampler.stream.generator,
        )
        chosen = generator.permutation(len(slots))[: int(self.share * len(slots))]
        if len(chosen):
            sources = self._sources(slots[chosen], generator.random(len(chosen)))
            _, reached = self.store.observations(sources, sources)
            before, after, goals = (
                batch.observations,
                batch.next_observations,
                reached[rules.achieved],
            )
            real = rules.real(before, after, batch.rewards, batch.discounts == 0, chosen)
            batch.rewards[chosen], terminated = rules.outcomes(real, goals)
            batch.discounts[chosen] = self.gamma * ~terminated
            before[rules.desired][chosen] = after[rules.desired][chosen] = goals
            if self.scale is not None:  # the env may never have paid such rewards
                self.scale.allow_for(batch.rewards[chosen], batch.discounts[chosen])
        return batch

    def _sources(self, slots: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """The slots whose achieved goals these get. An open episode has its steps so far."""
        rows, newest = self.rows, self._newest
        row, env = np.divmod(slots, self.num_envs)
        last = np.minimum(self.last_steps[slots], newest)
        if self.strategy == "future":
            first = newest - (newest - row) % rows
        elif self.strategy == "episode":
            first = np.maximum(self.first_steps[slots], newest - rows + 1)
        else:
            first = last
        return (first + (shares * (last - first + 1)).astype(np.int64)) % rows * self.num_envs + env

    def _close(self, envs: np.ndarray, step: int) -> None:
        for env in np.flatnonzero(envs):
            first = max(self._open_since[env], step - self.rows + 1)
            self.last_steps[np.arange(first, step + 1) % self.rows * self.num_envs + env] = step
            self._open_since[env] = step + 1

    def state_dict(self) -> dict[str, Any]:
        size = len(self.store)
        return super().state_dict() | {
            "rules": self.rules.state_dict(),
            "first_steps": array_state(self.first_steps[:size]),
            "last_steps": array_state(self.last_steps[:size]),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.rules.load_state_dict(state["rules"])
        load_array_state(self.first_steps, state["first_steps"])
        load_array_state(self.last_steps, state["last_steps"])
        newest = self.store.newest
        is_open = self.last_steps[newest] == _OPEN
        self._open_since = np.where(is_open, self.first_steps[newest], self._newest + 1)
