"""A store for images, which keeps each frame once."""

from typing import Any

import numpy as np

from rl_runner.core.tensors import array_state, load_array_state
from rl_runner.data.store import Block, Store, steps_of
from rl_runner.spaces import ObservationLayout


class FrameStore(Store):
    """A stack is put together again from the frames of the steps before it.

    The ring of frames is longer than that of the columns by one stack, so the oldest step keeps
    its history and the newest its next frame. An episode's last frame is kept aside, since its
    place in the ring goes to the next episode's first.
    """

    def __init__(self, capacity: int, num_envs: int, layout: ObservationLayout, stack: int) -> None:
        super().__init__(capacity, num_envs)
        self.rows, self.stack = self.capacity // num_envs, stack
        frame_shape = layout.shape[1:] if stack > 1 else layout.shape
        self.frames = np.zeros((self.rows + stack, num_envs, *frame_shape), layout.dtype)
        self.next_depths = np.zeros(num_envs, np.int16)
        """For the column `depths`: how many frames before a step's own belong to its episode."""
        self.last_frames: dict[int, np.ndarray] = {}

    @property
    def steps(self) -> int:
        return self.added // self.num_envs

    def add(self, block: Block) -> slice:
        start = self.added % self.capacity
        newest = (slice(None), -1) if self.stack > 1 else slice(None)
        for step in steps_of(block, self.num_envs):
            for ahead, name in enumerate(("observations", "next_observations")):
                self.frames[(self.steps + ahead) % len(self.frames)] = step.pop(name)[newest]
            slots = super().add(step | {"depths": self.next_depths})
            self.next_depths = np.minimum(self.next_depths + 1, self.stack - 1)
            for slot in range(slots.start, slots.stop):
                self.last_frames.pop(slot, None)
            self._end_episodes(self.ended(slots))
        return slice(start, slots.stop)

    def truncate(self, envs: np.ndarray, ending: Block) -> None:
        super().truncate(envs, ending)
        if self.added:
            self._end_episodes(envs)

    def _end_episodes(self, envs: np.ndarray) -> None:
        for env in np.flatnonzero(envs).tolist():
            frame = self.frames[self.steps % len(self.frames), env : env + 1]
            self.last_frames.setdefault(self.newest.start + env, frame.copy())
            self.next_depths[env] = 0

    def observations(self, slots: np.ndarray, last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        before, after = self._pairs(slots)
        if last is not slots:
            _, after = self._pairs(last)
        return before, after

    def _pairs(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows, envs = np.divmod(slots, self.num_envs)
        steps = rows + (self.steps - 1 - rows) // self.rows * self.rows
        back = np.minimum(np.arange(self.stack - 1, -2, -1), self.columns["depths"][slots, None])
        frames = self.frames[(steps[:, None] - back) % len(self.frames), envs[:, None]]
        for index, slot in enumerate(slots.tolist()):
            if slot in self.last_frames:
                frames[index, -1:] = self.last_frames[slot]
        return (frames[:, :-1], frames[:, 1:]) if self.stack > 1 else (frames[:, 0], frames[:, 1])

    def state_dict(self) -> dict[str, Any]:
        last_frames = np.concatenate([self.frames[0, :0], *self.last_frames.values()])
        return super().state_dict() | {
            "frames": array_state(self.frames[: self.steps + 1]),
            "next_depths": array_state(self.next_depths),
            "last_slots": list(self.last_frames),
            "last_frames": array_state(last_frames),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        load_array_state(self.frames, state["frames"])
        load_array_state(self.next_depths, state["next_depths"])
        self.last_frames = {}
        for index, slot in enumerate(state["last_slots"]):
            self.last_frames[slot] = self.frames[0, :1].copy()
            load_array_state(self.last_frames[slot], state["last_frames"][index : index + 1])
