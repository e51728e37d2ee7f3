"""Batches of single steps, or of n steps, drawn from a store of raw observations."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rl_runner.core.batches import ReplayBatch
from rl_runner.data.frames import FrameStore
from rl_runner.data.samplers import UniformSampler
from rl_runner.data.store import Block, ScalingPicker, Store
from rl_runner.spaces import ObservationLayout

_MOST_NUMBERS = 2**18


def replay_store(capacity: int, num_envs: int, layout: ObservationLayout, stack: int = 1) -> Store:
    """Small observations are quickest to sample where each step has both of its own."""
    if layout.images:
        return FrameStore(capacity, num_envs, layout, stack)
    kind = layout.empty(0)
    return Store(capacity, num_envs, observations=kind, next_observations=kind)


class SingleSteps(ScalingPicker):
    def __init__(self, store: Store, sampler: UniformSampler, gamma: float) -> None:
        self.store, self.sampler, self.gamma = store, sampler, gamma
        self._discounts = np.array([gamma, 0], np.float32)
        """Of a step that goes on, and of one that terminates."""

    def __len__(self) -> int:
        return len(self.store)

    def notice(self, block: Block, slots: slice) -> None:
        self.sampler.add(slots, block.get("valid", True))
        if self.scale is not None:
            self.scale.notice(block)

    def pick(self, progress: float = 0.0) -> ReplayBatch:
        return self.scaled(self.take(*self.sampler.draw(progress)))

    def draw(self, progress: float, count: int = 0) -> tuple[Any, np.ndarray]:
        """A batch before it is scaled, and the slots under which it takes priorities."""
        slots, weights = self.sampler.draw(progress, count)
        return self.take(slots, weights), slots

    def scaled(self, batch: Any) -> ReplayBatch:
        if self.scale is not None:
            batch.rewards[:] = self.scale.scaled(batch.rewards)
        return batch

    def take(self, slots: np.ndarray, weights: np.ndarray | None = None) -> Any:
        """Arrays, of which `extras` is the store's one column, or None."""
        last_slots, rewards, discounts = self._returns(slots)
        before, after = self.store.observations(slots, last_slots)
        actions: Any = self.store.columns["actions"].take(slots, 0)
        extras = self._extras(slots, last_slots) if "extras" in self.store.columns else None
        return ReplayBatch(before, actions, rewards, after, discounts, weights, extras)  # type: ignore[arg-type]

    def reprioritize(self, priorities: np.ndarray, slots: np.ndarray | None = None) -> None:
        self.sampler.reprioritize(priorities, slots)

    def _returns(self, slots: np.ndarray) -> Any:
        """Each return's last slot, sum of rewards and discount."""
        columns = self.store.columns
        discounts = self._discounts.take(columns["terminated"].take(slots))
        return slots, columns["rewards"].take(slots), discounts

    def _extras(self, slots: np.ndarray, last_slots: np.ndarray) -> np.ndarray:
        return self.store.columns["extras"].take(slots, 0)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"sampler": self.sampler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.sampler.load_state_dict(state["sampler"])


class NSteps(SingleSteps):
    """A return is cut short at its episode's end, and at the newest step."""

    def __init__(self, store: Store, sampler: UniformSampler, gamma: float, n: int) -> None:
        super().__init__(store, sampler, gamma)
        self.n, self._ahead = n, np.arange(n)
        self._powers_of_gamma = (gamma**self._ahead).astype(np.float32)
        # What `_look_ahead` gives for each slot, as it was when so many had been added.
        self._kept = [np.zeros(store.capacity, kind) for kind in (np.intp, np.float32, np.float32)]
        self._kept_at = 0

    def truncate(self, envs: np.ndarray) -> None:
        self._kept_at = min(self._kept_at, max(self.store.added - self.store.num_envs, 0))

    def _returns(self, slots: np.ndarray) -> list[np.ndarray]:
        """Only the newest returns still change, so the others are worked out once."""
        store = self.store
        if self._kept_at != store.added:
            unfinished = self._kept_at - (self.n - 1) * store.num_envs
            first, at_once = max(unfinished, store.added - len(store)), _MOST_NUMBERS // self.n
            for start in range(first, store.added, at_once):
                stale = np.arange(start, min(start + at_once, store.added)) % store.capacity
                for kept, found in zip(self._kept, self._look_ahead(stale), strict=True):
                    kept[stale] = found
            self._kept_at = store.added
        return [kept.take(slots) for kept in self._kept]

    def _extras(self, slots: np.ndarray, last_slots: np.ndarray) -> np.ndarray:
        ahead, last = steps_ahead(self.store, slots, self.n)
        factors = self._powers_of_gamma * (self._ahead <= last[:, None])
        return np.einsum("ijk,ij->ik", self.store.columns["extras"][ahead], factors)

    def _look_ahead(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        store = self.store
        ahead, last = steps_ahead(store, slots, self.n)
        factors = self._powers_of_gamma * (self._ahead <= last[:, None])
        rewards = np.einsum("ij,ij->i", store.columns["rewards"][ahead], factors)
        last_slots = (slots + last * store.num_envs) % store.capacity
        _, _, discounts = super()._returns(last_slots)
        return last_slots, rewards, self._powers_of_gamma[last] * discounts


def joined_batches(parts: Sequence[ReplayBatch]) -> Any:
    fields = zip(*parts, strict=True)
    return ReplayBatch._make(None if each[0] is None else np.concatenate(each) for each in fields)


def steps_ahead(store: Store, slots: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
    """The slots of n steps from each, [batch, n], and the place of the last that follows on."""
    ahead = (slots[:, None] + np.arange(n) * store.num_envs) % store.capacity
    stops = store.ended(ahead)
    stops[:, -1] = True
    newer_steps = (store.added - 1 - slots) % store.capacity // store.num_envs
    return ahead, np.minimum(stops.argmax(1), newer_steps)
