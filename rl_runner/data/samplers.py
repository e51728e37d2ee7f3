"""Which of replay's slots a batch is drawn from."""

from typing import Any

import numpy as np

from rl_runner.core.batches import Prioritization
from rl_runner.core.randomness import Stream
from rl_runner.core.tensors import array_state
from rl_runner.data.store import Store
from rl_runner.data.sum_tree import SumTree
from rl_runner.errors import RunError

_LEAST_PRIORITY = 1e-6  # so that a transition without error can be drawn again


class UniformSampler:
    """Draws `count` of a store's valid slots at a time."""

    def __init__(self, store: Store, stream: Stream, count: int) -> None:
        self.store, self.stream, self.count = store, stream, count

    def add(self, slots: slice, valid: np.ndarray | bool) -> None:
        """These slots hold new steps."""

    def draw(self, progress: float, count: int = 0) -> tuple[np.ndarray, np.ndarray | None]:
        """The slots, and their importance weights if they need any."""
        count, size, valid = count or self.count, len(self.store), self.store.columns.get("valid")
        random = self.stream.generator.random  # `integers` takes three times as long
        slots = (random(count) * size).astype(np.intp)
        while valid is not None and (missing := np.count_nonzero(again := ~valid[slots])):
            if missing == count and not valid[:size].any():
                raise RunError("replay holds nothing but resets. Raise algo.buffer_capacity")
            slots[again] = random(missing) * size
        return slots, None

    def reprioritize(self, priorities: np.ndarray, slots: np.ndarray | None = None) -> None:
        """Take those of the latest draw, or of `slots`."""

    def state_dict(self) -> dict[str, Any]:
        return {"stream": self.stream.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.stream.load_state_dict(state["stream"])


class PrioritizedSampler(UniformSampler):
    """The proportional variant of Schaul et al. (2016), "Prioritized Experience Replay"."""

    def __init__(self, store: Store, stream: Stream, count: int, exponents: Prioritization) -> None:
        super().__init__(store, stream, count)
        self.exponents = exponents
        self.masses = SumTree(store.capacity)
        """Each slot's priority to the power of the priority exponent."""
        self.largest_mass = 1.0
        self._drawn = np.zeros(0, np.intp)

    def add(self, slots: slice, valid: np.ndarray | bool) -> None:
        self.masses.set(np.arange(slots.start, slots.stop), self.largest_mass * valid)

    def draw(self, progress: float, count: int = 0) -> tuple[np.ndarray, np.ndarray | None]:
        count = count or self.count
        shares = (np.arange(count) + self.stream.generator.random(count)) / count  # stratified
        self._drawn = self.masses.find(shares)
        masses, start = self.masses.values[self._drawn], self.exponents.importance_exponent
        # (size * probability)^-beta, over the largest of the batch.
        weights = (masses.min() / masses) ** (start + (1 - start) * progress)
        return self._drawn, weights.astype(np.float32)

    def reprioritize(self, priorities: np.ndarray, slots: np.ndarray | None = None) -> None:
        # An update that diverged gives no priorities worth keeping, and its loss ends the run.
        if np.isfinite(priorities).all():
            masses = (
                priorities.astype(float) + _LEAST_PRIORITY
            ) ** self.exponents.priority_exponent
            self.masses.set(self._drawn if slots is None else slots, masses)
            self.largest_mass = max(self.largest_mass, float(masses.max()))

    def state_dict(self) -> dict[str, Any]:
        masses = array_state(self.masses.values[: len(self.store)])
        return super().state_dict() | {"masses": masses, "largest_mass": self.largest_mass}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.masses.load(state["masses"].numpy())
        self.largest_mass = state["largest_mass"]
