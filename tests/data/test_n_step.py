"""n-step returns, by hand and against a plain walk along each env's steps."""

import numpy as np
import pytest
from gymnasium.spaces import Box

from rl_runner.spaces import ObservationLayout
from tests.data.by_hand import block, fed_replay

VECTOR, IMAGE = Box(0, 255, (1,)), Box(0, 255, (16, 16), np.uint8)


def replay(capacity, num_envs, n_step, gamma=0.5, space=VECTOR):
    return fed_replay(ObservationLayout(space), capacity, num_envs, gamma, n_step=n_step)


def add(buffer, before, rewards, after, terminated, truncated, space=VECTOR):
    before, after = (
        np.stack([np.full(space.shape, number, space.dtype) for number in numbers])
        for numbers in (before, after)
    )
    buffer.add(block(before, rewards, after, terminated, truncated))


def rows_of(batch):
    first, last = (o.flatten(1)[:, 0] for o in (batch.observations, batch.next_observations))
    return np.stack([first, batch.rewards, last, batch.discounts], axis=1)


def test_three_steps_by_hand():
    buffer = replay(20, 1, n_step=3)
    steps = [
        (0, 1, 1, False, False),
        (1, 2, 2, False, False),
        (2, 4, 3, False, False),
        (3, 8, 4, True, False),
        (10, 16, 11, False, False),
        (11, 32, 12, False, True),
        (20, 64, 21, False, False),
        (21, 128, 22, False, False),
    ]
    for step in steps:
        add(buffer, *([item] for item in step))
    assert rows_of(buffer.take(np.arange(8))).tolist() == [
        [0, 1 + 2 / 2 + 4 / 4, 3, 0.125],
        [1, 2 + 4 / 2 + 8 / 4, 4, 0],  # the third step terminates
        [2, 4 + 8 / 2, 4, 0],
        [3, 8, 4, 0],
        [10, 16 + 32 / 2, 12, 0.25],  # a time limit: it bootstraps from the last observation
        [11, 32, 12, 0.5],
        [20, 64 + 128 / 2, 22, 0.25],  # nothing newer is known yet
        [21, 128, 22, 0.5],
    ]


@pytest.mark.parametrize("space", [VECTOR, IMAGE], ids=["vector", "image"])
@pytest.mark.parametrize("seed", range(12))
def test_it_agrees_with_a_plain_walk(seed, space):
    rng = np.random.default_rng(seed)
    num_envs, n_step, capacity = rng.integers([1, 2, 1], [4, 8, 30]).tolist()
    gamma = rng.choice([0.0, 0.9, 1.0])
    buffer, history = replay(capacity, num_envs, n_step, gamma, space), []
    before = rng.integers(256, size=num_envs)
    for _ in range(40):
        after, rewards = rng.integers(256, size=num_envs), rng.normal(size=num_envs)
        terminated, truncated, cut = rng.random((3, num_envs)) < 0.07
        add(buffer, before, rewards, after, terminated, truncated, space)
        buffer.truncate(cut)
        ended = terminated | truncated | cut
        history += zip(before, rewards, after, terminated, ended, strict=True)
        before = np.where(ended, rng.integers(256, size=num_envs), after)

        kept, expected = np.arange(len(history))[-buffer.capacity :], []
        for start in kept:
            total, discount = 0.0, 1.0
            for _, reward, last, terminal, is_end in history[start::num_envs][:n_step]:  # noqa: B007
                total, discount = total + discount * reward, discount * gamma * (not terminal)
                if is_end:
                    break
            expected.append([history[start][0], total, last, discount])
        found = rows_of(buffer.take(kept % buffer.capacity))
        np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("seed", range(6))
def test_stacks_of_frames_are_whole_at_both_ends_of_a_return(seed):
    rng, space = np.random.default_rng(seed), Box(0, 255, (3, 16, 16), np.uint8)
    num_envs, n_step, capacity = rng.integers([1, 2, 1], [4, 7, 30]).tolist()
    buffer = fed_replay(ObservationLayout(space), capacity, num_envs, 0.9, 3, n_step)
    before, history = rng.integers(256, size=(num_envs, 1)).repeat(3, axis=1), []
    for _ in range(40):
        after = np.column_stack([before[:, 1:], rng.integers(256, size=num_envs)])
        terminated, truncated = rng.random((2, num_envs)) < 0.1
        stacks = before[..., None, None], after[..., None, None]
        add(buffer, stacks[0], np.ones(num_envs), stacks[1], terminated, truncated, space)
        ended = terminated | truncated
        history += zip(before.tolist(), after.tolist(), ended, strict=True)
        before = np.where(ended[:, None], rng.integers(256, size=(num_envs, 1)), after)

        kept = np.arange(len(history))[-buffer.capacity :]
        walks = [history[start::num_envs][:n_step] for start in kept]
        ends = [next((step for step in walk if step[2]), walk[-1]) for walk in walks]
        batch = buffer.take(kept % buffer.capacity)
        assert batch.observations[..., 0, 0].tolist() == [walk[0][0] for walk in walks]
        assert batch.next_observations[..., 0, 0].tolist() == [end[1] for end in ends]
