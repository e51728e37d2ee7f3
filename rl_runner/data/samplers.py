"""Which of replay's slots a batch is drawn from."""

from typing import Any

import numpy as np

from rl_runner.core.batches import Prioritization
from rl_runner.core.randomness import Stream
from rl_runner.core.tensors import array_state
from rl_runner.data.sum_tree import SumTree
from rl_runner.errors import RunError

_LEAST_PRIORITY = 1e-6  # so that a transition without error can be drawn again


class UniformSampler:
    def __init__(self, stream: Stream, capacity: int) -> None:
        self.stream = stream
        self.skipped, self.has_skipped = np.zeros(capacity, bool), False

    def add(self, slots: slice, skipped: np.ndarray | None = None) -> None:
        """These slots hold new transitions, other than the `skipped`, which are never drawn."""
        if skipped is not None or self.has_skipped:
            self.skipped[slots], self.has_skipped = False if skipped is None else skipped, True

    def draw(self, count: int, size: int, progress: float) -> tuple[np.ndarray, np.ndarray | None]:
        """`count` of the first `size` slots, and their importance weights if they need any."""
        # Generator.integers takes three times as long for a small batch.
        slots = (self.stream.generator.random(count) * size).astype(np.intp)
        while self.has_skipped and (missing := np.count_nonzero(again := self.skipped[slots])):
            if missing == count and self.skipped[:size].all():
                raise RunError("replay holds nothing but resets. Raise algo.buffer_capacity")
            slots[again] = self.stream.generator.random(missing) * size
        return slots, None

    def reprioritize(self, priorities: np.ndarray) -> None:
        """Take the priorities that an update gave the latest draw."""

    def state_dict(self, size: int) -> dict[str, Any]:
        return {
            "stream": self.stream.state_dict(),
            "skipped": np.flatnonzero(self.skipped).tolist(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.stream.load_state_dict(state["stream"])
        self.skipped[state["skipped"]], self.has_skipped = True, bool(state["skipped"])


class PrioritizedSampler(UniformSampler):
    """The proportional variant of Schaul et al. (2016), "Prioritized Experience Replay"."""

    def __init__(self, stream: Stream, capacity: int, exponents: Prioritization) -> None:
        super().__init__(stream, capacity)
        self.exponents = exponents
        self.masses = SumTree(capacity)
        """Each slot's priority to the power of the priority exponent."""
        self.largest_mass = 1.0
        self._drawn = np.zeros(0, np.intp)

    def add(self, slots: slice, skipped: np.ndarray | None = None) -> None:
        masses = self.largest_mass if skipped is None else self.largest_mass * ~skipped
        self.masses.set(np.arange(slots.start, slots.stop), masses)

    def draw(self, count: int, size: int, progress: float) -> tuple[np.ndarray, np.ndarray | None]:
        shares = (np.arange(count) + self.stream.generator.random(count)) / count  # stratified
        self._drawn = self.masses.find(shares)
        masses, start = self.masses.values[self._drawn], self.exponents.importance_exponent
        # (size * probability)^-beta, over the largest of the batch.
        weights = (masses.min() / masses) ** (start + (1 - start) * progress)
        return self._drawn, weights.astype(np.float32)

    def reprioritize(self, priorities: np.ndarray) -> None:
        # An update that diverged gives no priorities worth keeping, and its loss ends the run.
        if np.isfinite(priorities).all():
            masses = (
                priorities.astype(float) + _LEAST_PRIORITY
            ) ** self.exponents.priority_exponent
            self.masses.set(self._drawn, masses)
            self.largest_mass = max(self.largest_mass, float(masses.max()))

    def state_dict(self, size: int) -> dict[str, Any]:
        own = {"masses": array_state(self.masses.values[:size]), "largest_mass": self.largest_mass}
        return super().state_dict(size) | own

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.masses.load(state["masses"].numpy())
        self.largest_mass = state["largest_mass"]
