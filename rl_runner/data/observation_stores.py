"""Where replay keeps observations. Transition i is step i // num_envs of env i % num_envs."""

from typing import Any

import numpy as np

from rl_runner.core.tensors import array_state, load_array_state
from rl_runner.data.transitions import Transitions
from rl_runner.spaces import ObservationLayout


class PairStore:
    """Both observations of each transition: the quickest to sample, for small ones."""

    def __init__(self, layout: ObservationLayout, capacity: int) -> None:
        self.observations = layout.empty(capacity)
        self.next_observations = layout.empty(capacity)

    def add(self, slots: slice, transitions: Transitions) -> None:
        self.observations[slots] = transitions.observations
        self.next_observations[slots] = transitions.next_observations

    def end_episodes(self, slots: slice, envs: np.ndarray) -> None:
        """Each transition stands alone here."""

    def take(self, slots: np.ndarray, last_slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The observations before `slots`, and those after `last_slots`."""
        return self.observations.take(slots, 0), self.next_observations.take(last_slots, 0)

    def state_dict(self, size: int) -> dict[str, Any]:
        return {name: array_state(array[:size]) for name, array in vars(self).items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, array in vars(self).items():
            load_array_state(array, state[name])


class FrameStore:
    """Each frame once. A stack is put together again from the frames of the steps before it.

    The ring of frames is longer than that of transitions by one stack, so the oldest transition
    keeps its history and the newest its next frame. An episode's last frame is kept aside, since
    its place in the ring goes to the next episode's first.
    """

    def __init__(self, layout: ObservationLayout, capacity: int, num_envs: int, stack: int) -> None:
        self.rows, self.num_envs, self.stack = capacity // num_envs, num_envs, stack
        frame_shape = layout.shape[1:] if stack > 1 else layout.shape
        self.frames = np.zeros((self.rows + stack, num_envs, *frame_shape), layout.dtype)
        # How many of the frames before a transition's own belong to its episode.
        self.depths = np.zeros(capacity, np.int16)
        self.next_depths = np.zeros(num_envs, np.int16)
        self.last_frames: dict[int, np.ndarray] = {}
        self.steps = 0

    def add(self, slots: slice, transitions: Transitions) -> None:
        newest = (slice(None), -1) if self.stack > 1 else slice(None)
        self.frames[self.steps % len(self.frames)] = transitions.observations[newest]
        self.steps += 1
        self.frames[self.steps % len(self.frames)] = transitions.next_observations[newest]
        self.depths[slots] = self.next_depths
        self.next_depths = np.minimum(self.next_depths + 1, self.stack - 1)
        for slot in range(slots.start, slots.stop):
            self.last_frames.pop(slot, None)
        if transitions.any_ended:
            self.end_episodes(slots, transitions.terminated | transitions.truncated)

    def end_episodes(self, slots: slice, envs: np.ndarray) -> None:
        frames = self.frames[self.steps % len(self.frames)]
        for env in np.flatnonzero(envs).tolist():
            self.last_frames.setdefault(slots.start + env, frames[env : env + 1].copy())
        self.next_depths[envs] = 0

    def take(self, slots: np.ndarray, last_slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        before, after = self._take_pairs(slots)
        return before, after if last_slots is slots else self._take_pairs(last_slots)[1]

    def _take_pairs(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows, envs = np.divmod(slots, self.num_envs)
        steps = rows + (self.steps - 1 - rows) // self.rows * self.rows
        back = np.minimum(np.arange(self.stack - 1, -2, -1), self.depths[slots, None])
        frames = self.frames[(steps[:, None] - back) % len(self.frames), envs[:, None]]
        for index, slot in enumerate(slots.tolist()):
            if slot in self.last_frames:
                frames[index, -1:] = self.last_frames[slot]
        return (frames[:, :-1], frames[:, 1:]) if self.stack > 1 else (frames[:, 0], frames[:, 1])

    def state_dict(self, size: int) -> dict[str, Any]:
        last_frames = np.concatenate([self.frames[0, :0], *self.last_frames.values()])
        return {
            "steps": self.steps,
            "frames": array_state(self.frames[: self.steps + 1]),
            "depths": array_state(self.depths[:size]),
            "next_depths": array_state(self.next_depths),
            "last_slots": list(self.last_frames),
            "last_frames": array_state(last_frames),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps = state["steps"]
        for name in ("frames", "depths", "next_depths"):
            load_array_state(getattr(self, name), state[name])
        self.last_frames = {}
        for index, slot in enumerate(state["last_slots"]):
            self.last_frames[slot] = self.frames[0, :1].copy()
            load_array_state(self.last_frames[slot], state["last_frames"][index : index + 1])
