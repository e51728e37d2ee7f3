"""Replay for images, which keeps each frame once."""

import tracemalloc
from collections import deque
from copy import deepcopy

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

from rl_runner.core.tensors import leaves_of
from rl_runner.data.frames import FrameStore
from rl_runner.spaces import ObservationLayout
from tests.data.by_hand import block, fed_replay
from tests.quick import named


def layout_of(stack, side=16):
    shape = (stack, side, side) if stack > 1 else (side, side)
    return ObservationLayout(Box(0, 255, shape, np.uint8))


def replay(layout, capacity, num_envs, stack):
    buffer = fed_replay(layout, capacity, num_envs, stack=stack)
    assert isinstance(buffer.store, FrameStore)
    return buffer


def add(buffer, before, after, terminated, truncated):
    buffer.add(block(before, np.zeros(len(before)), after, terminated, truncated))


class Camera:
    """An env's stack of random frames, which a reset fills with its first."""

    def __init__(self, layout, stack):
        self.layout, self.frames = layout, deque(maxlen=stack)
        self.reset()

    def reset(self):
        self.step()
        self.frames.extend([self.frames[-1]] * self.frames.maxlen)

    def step(self):
        sample = self.layout.space.sample()
        self.frames.append(sample[0] if self.frames.maxlen > 1 else sample)

    def view(self):
        return np.stack(self.frames) if self.frames.maxlen > 1 else self.frames[0]


@pytest.mark.parametrize("seed", named(range(40), quick=range(14)))
def test_it_gives_what_a_plain_list_of_transitions_holds(seed):
    rng = np.random.default_rng(seed)
    num_envs, stack, capacity = rng.integers(1, [4, 6, 20]).tolist()
    ending_rate, layout = rng.choice([0.03, 0.2, 0.7]), layout_of(stack)
    if stack == 1 and seed % 2:
        layout = ObservationLayout(Dict(a=Discrete(99), b=layout.space, c=Box(0, 1, (2,))))
    layout.space.seed(seed)
    cameras = [Camera(layout, stack) for _ in range(num_envs)]
    buffer, plain = replay(layout, capacity, num_envs, stack), []
    for _ in range(40):
        before = layout.stack([camera.view() for camera in cameras])
        for camera in cameras:
            camera.step()
        after = layout.stack([camera.view() for camera in cameras])
        terminated, truncated, cut = rng.random((3, num_envs)) < ending_rate / 2
        add(buffer, before, after, terminated, truncated)
        plain += zip(before, after, terminated, strict=True)
        if rng.random() < 0.2:
            state = deepcopy(buffer.state_dict())
            buffer = replay(layout, capacity, num_envs, stack)
            buffer.load_state_dict(state)
        buffer.truncate(cut)
        for index in np.flatnonzero(terminated | truncated | cut):
            cameras[index].reset()

        kept = np.arange(len(plain))[-buffer.capacity :]
        batch = buffer.take(kept % buffer.capacity)
        *pair, terminal = (np.array([plain[n][column] for n in kept]) for column in range(3))
        assert batch.discounts.tolist() == (0.5 * ~terminal).tolist()
        for taken, rows in zip((batch.observations, batch.next_observations), pair, strict=True):
            expected = [rows[name] for name in rows.dtype.names or ()] or [rows]
            for leaf, values in zip(leaves_of(taken), expected, strict=True):
                assert np.array_equal(leaf.numpy(), values)


@pytest.mark.parametrize("capacity", [3, 4, 5])
def test_a_truncated_episode_keeps_its_last_frame_wherever_the_ring_wraps(capacity):
    buffer = replay(layout_of(3), capacity, 1, 3)
    for first in range(0, 70, 10):
        stacks = first + np.uint8([[0, 0, 0], [0, 0, 1], [0, 1, 2], [1, 2, 3]])
        images = np.tile(stacks[:, None, :, None, None], (16, 16))
        for step in range(3):
            add(buffer, images[step], images[step + 1], [False], [step == 2])
            batch = buffer.sample(60)
            pairs = np.concatenate([batch.observations, batch.next_observations], 1)[..., 0, 0]
            seen = {tuple(pair) for pair in (pairs - pairs[:, :1] // 10 * 10).tolist()}
            everything = [(0, 0, 0, 0, 0, 1), (0, 0, 1, 0, 1, 2), (0, 1, 2, 1, 2, 3)]
            assert seen == set(everything if first else everything[: step + 1])
            assert set(batch.discounts.tolist()) == {0.5}


def test_a_transition_of_atari_takes_at_most_7500_bytes():
    layout, capacity = layout_of(4, side=84), 1000
    images = layout.empty(1)
    tracemalloc.start()
    try:
        buffer = replay(layout, capacity, 1, 4)
        for step in range(3 * capacity):  # a life of Breakout under random play is about this long
            add(buffer, images, images, [step % 35 == 0], [False])
        used, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 84 * 84 < used / capacity <= 7500
