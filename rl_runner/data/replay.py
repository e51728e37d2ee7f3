"""A preallocated ring of transitions, sampled uniformly."""

from typing import Any

import numpy as np

from rl_runner.batches import ReplayBatch
from rl_runner.data.observation_stores import FrameStore, PairStore
from rl_runner.data.transitions import Transitions
from rl_runner.randomness import Stream
from rl_runner.spaces import ActionLayout, ObservationLayout
from rl_runner.tensors import array_state, load_array_state, to_tensors


class ReplayBuffer:
    """Observations are stored raw. `capacity` is rounded up to a multiple of `num_envs`."""

    def __init__(
        self,
        observations: ObservationLayout,
        actions: ActionLayout,
        capacity: int,
        num_envs: int,
        gamma: float,
        stream: Stream,
        frame_stack: int = 1,
    ) -> None:
        self.capacity = -(-capacity // num_envs) * num_envs
        self.num_envs, self.gamma, self.stream = num_envs, gamma, stream
        self.added = 0
        self.store = (
            FrameStore(observations, self.capacity, num_envs, frame_stack)
            if observations.images
            else PairStore(observations, self.capacity)
        )
        self.actions = np.zeros((self.capacity, *actions.shape), actions.dtype)
        self.rewards = np.zeros(self.capacity, np.float32)
        self.discounts = np.zeros(self.capacity, np.float32)
        self.ended = np.zeros(self.capacity, bool)

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def add(self, actions: np.ndarray, transitions: Transitions) -> None:
        slots = self._slots_at(self.added)
        self.added += self.num_envs
        self.store.add(slots, transitions)
        self.actions[slots] = actions
        self.rewards[slots] = transitions.rewards
        if transitions.any_ended:
            self.discounts[slots] = self.gamma * ~transitions.terminated
            self.ended[slots] = transitions.terminated | transitions.truncated
        else:
            self.discounts[slots] = self.gamma
            self.ended[slots] = False

    def truncate(self, envs: np.ndarray) -> None:
        """End the episodes of the masked `envs` at the latest step, as a time limit would."""
        if self.added:
            slots = self._slots_at(self.added - self.num_envs)
            self.ended[slots] |= envs
            self.store.end_episodes(slots, envs)

    def sample(self, batch_size: int) -> ReplayBatch:
        # Generator.integers takes three times as long for a small batch.
        slots = (self.stream.generator.random(batch_size) * len(self)).astype(np.intp)
        return self.take(slots)

    def take(self, slots: np.ndarray) -> ReplayBatch:
        observations, next_observations = self.store.take(slots)
        device = self.stream.device
        return ReplayBatch(
            to_tensors(observations, device),
            to_tensors(self.actions.take(slots, 0), device),
            to_tensors(self.rewards.take(slots), device),
            to_tensors(next_observations, device),
            to_tensors(self.discounts.take(slots), device),
        )

    def state_dict(self) -> dict[str, Any]:
        """Views of the filled rows: saving copies nothing."""
        return {
            "added": self.added,
            "stream": self.stream.state_dict(),
            "store": self.store.state_dict(len(self)),
            **{name: array_state(array[: len(self)]) for name, array in self._arrays().items()},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.added = state["added"]
        self.stream.load_state_dict(state["stream"])
        self.store.load_state_dict(state["store"])
        for name, array in self._arrays().items():
            load_array_state(array, state[name])

    def _slots_at(self, added: int) -> slice:
        start = added % self.capacity
        return slice(start, start + self.num_envs)

    def _arrays(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name) for name in ("actions", "rewards", "discounts", "ended")}
