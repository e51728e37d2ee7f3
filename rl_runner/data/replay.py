"""A preallocated ring of transitions, from which n-step batches are drawn."""

from typing import Any

import numpy as np

from rl_runner.core.batches import Prioritization
from rl_runner.core.randomness import Stream
from rl_runner.core.tensors import array_state, load_array_state
from rl_runner.data.observation_stores import FrameStore, PairStore
from rl_runner.data.samplers import PrioritizedSampler, UniformSampler
from rl_runner.data.transitions import Transitions
from rl_runner.spaces import ActionLayout, ObservationLayout

_MOST_NUMBERS = 2**18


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
        n_step: int = 1,
        prioritization: Prioritization | None = None,
    ) -> None:
        self.capacity = -(-capacity // num_envs) * num_envs
        self.num_envs, self.gamma, self.n_step = num_envs, gamma, n_step
        self.sampler = (
            UniformSampler(stream, self.capacity)
            if prioritization is None
            else PrioritizedSampler(stream, self.capacity, prioritization)
        )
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
        self._steps_ahead = np.arange(n_step)
        self._powers_of_gamma = (gamma**self._steps_ahead).astype(np.float32)
        # What `_look_ahead` gives for each slot, as it was when so many had been added.
        self._returns = [
            np.zeros(self.capacity, kind) for kind in (np.intp, np.float32, np.float32)
        ]
        self._returns_at = 0

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def add(self, actions: np.ndarray, transitions: Transitions) -> None:
        slots = self._slots_at(self.added)
        self.added += self.num_envs
        self.store.add(slots, transitions)
        self.sampler.add(slots, transitions.skipped)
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
            self._returns_at = min(self._returns_at, self.added - self.num_envs)

    def sample(self, batch_size: int, progress: float = 0.0) -> tuple[Any, ...]:
        """`progress` is the share of the run that is done."""
        return self.take(*self.sampler.draw(batch_size, len(self), progress))

    def take(self, slots: np.ndarray, weights: np.ndarray | None = None) -> tuple[Any, ...]:
        """The fields of a ReplayBatch, as arrays."""
        if self.n_step == 1:
            last_slots, rewards, discounts = (
                slots,
                self.rewards.take(slots),
                self.discounts.take(slots),
            )
        else:
            last_slots, rewards, discounts = self._n_step_returns(slots)
        before, after = self.store.take(slots, last_slots)
        return before, self.actions.take(slots, 0), rewards, after, discounts, weights

    def _n_step_returns(self, slots: np.ndarray) -> list[np.ndarray]:
        """Only the newest returns still change, so the others are worked out once."""
        if self._returns_at != self.added:
            unfinished = self._returns_at - (self.n_step - 1) * self.num_envs
            first, at_once = max(unfinished, self.added - len(self)), _MOST_NUMBERS // self.n_step
            for start in range(first, self.added, at_once):
                stale = np.arange(start, min(start + at_once, self.added)) % self.capacity
                for kept, found in zip(self._returns, self._look_ahead(stale), strict=True):
                    kept[stale] = found
            self._returns_at = self.added
        return [kept.take(slots) for kept in self._returns]

    def _look_ahead(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each n-step return's last slot, sum of rewards and discount.

        A return is cut short at its episode's end, and at the newest step.
        """
        ahead = (slots[:, None] + self._steps_ahead * self.num_envs) % self.capacity  # [batch, n]
        stops = self.ended[ahead]
        stops[:, -1] = True
        newer_steps = (self.added - 1 - slots) % self.capacity // self.num_envs
        last = np.minimum(stops.argmax(1), newer_steps)
        factors = self._powers_of_gamma * (self._steps_ahead <= last[:, None])
        rewards = np.einsum("ij,ij->i", self.rewards[ahead], factors)
        last_slots = (slots + last * self.num_envs) % self.capacity
        return last_slots, rewards, self._powers_of_gamma[last] * self.discounts[last_slots]

    def state_dict(self) -> dict[str, Any]:
        """Views of the filled rows: saving copies nothing."""
        return {
            "added": self.added,
            "sampler": self.sampler.state_dict(len(self)),
            "store": self.store.state_dict(len(self)),
            **{name: array_state(array[: len(self)]) for name, array in self._arrays().items()},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.added, self._returns_at = state["added"], 0
        self.sampler.load_state_dict(state["sampler"])
        self.store.load_state_dict(state["store"])
        for name, array in self._arrays().items():
            load_array_state(array, state[name])

    def _slots_at(self, added: int) -> slice:
        start = added % self.capacity
        return slice(start, start + self.num_envs)

    def _arrays(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name) for name in ("actions", "rewards", "discounts", "ended")}
