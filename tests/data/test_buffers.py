"""The replay ring and the rollout buffer."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from torch.testing import assert_close

from rl_runner.core.randomness import Stream
from rl_runner.data.rollout import RolloutBuffer
from rl_runner.data.transitions import Transitions
from rl_runner.spaces import ActionLayout, ObservationLayout
from tests.data.batches_of_tensors import ReplayBuffer


def numbered(step, num_envs):
    """Transition n goes from n to n + 0.5 and pays -n. 5n terminates, and 7n is truncated."""
    n = np.arange(step * num_envs, (step + 1) * num_envs, dtype=np.float32)
    terminated, truncated = n % 5 == 0, n % 7 == 0
    any_ended = bool((terminated | truncated).any())
    return Transitions(n[:, None], -n, n[:, None] + 0.5, terminated, truncated, any_ended)


def replay(capacity, num_envs, seed=0):
    layouts = ObservationLayout(Box(0, 999, (1,))), ActionLayout(Discrete(999))
    return ReplayBuffer(*layouts, capacity, num_envs, 0.5, Stream(seed, "replay"))


def fill_replay(buffer, steps):
    for step in steps:
        transitions = numbered(step, buffer.num_envs)
        buffer.add(transitions.observations[:, 0].astype(np.int64), transitions)


@pytest.mark.parametrize(
    ("capacity", "num_envs", "kept"), [(1, 1, 1), (7, 1, 7), (12, 4, 12), (10, 3, 12), (2, 4, 4)]
)
def test_replay_samples_the_newest_transitions_whole_and_evenly(capacity, num_envs, kept):
    buffer = replay(capacity, num_envs)
    for step in range(20):
        fill_replay(buffer, [step])
        added = (step + 1) * num_envs
        batch = buffer.sample(4000)
        n = batch.observations[:, 0]
        seen, counts = n.unique(return_counts=True)
        assert seen.tolist() == list(range(max(added - kept, 0), added))
        assert counts.max() < 1.5 * counts.min()
        assert_close(batch[1:], (n.long(), -n, n[:, None] + 0.5, 0.5 * (n % 5 != 0), None))


@pytest.mark.parametrize("steps", [2, 7], ids=["part full", "wrapped"])
def test_restored_replay_goes_on_as_the_original(steps):
    original, restored = replay(10, 2), replay(10, 2, seed=1)
    fill_replay(original, range(steps))
    original.sample(3)
    restored.load_state_dict(original.state_dict())
    for buffer in (original, restored):
        fill_replay(buffer, [steps])
    assert_close(restored.sample(100), original.sample(100))


def rollout(normalize_rewards=False):
    return RolloutBuffer(4, 2, 0.5, 1.0, normalize_rewards, torch.device("cpu"))


def fill_rollout(buffer, steps):
    """Each state is worth 2, and each that an episode is truncated in is worth 10."""
    for step in steps:
        transitions = numbered(step, 2)
        n = transitions.observations
        buffer.add(n, (n[:, 0].astype(int), n[:, 0] / 8, np.float32([2, 2])), transitions)
        if transitions.truncated.any():
            buffer.truncate(transitions.truncated, np.float32([10, 10]))


def test_rollouts_by_hand():
    buffer = rollout()
    fill_rollout(buffer, range(4))
    batch = buffer.finish(np.float32([4, 6]))
    n = torch.arange(8.0)
    assert_close(batch[:3], (n[:, None], n.long(), n / 8))
    # Env 0: 0 terminates; 6 gets -6 + 0.5(4) = -4; 4 gets -4 - 2 = -6; 2 gets -2 - 3 = -5.
    # Env 1: 7 is truncated, -7 + 0.5(10) = -2; 5 terminates; 3 gets -3 - 2.5; 1 gets -1 - 2.75.
    assert batch.returns.tolist() == [0, -3.75, -5, -5.5, -6, -5, -4, -2]
    assert_close(batch.advantages, batch.returns - 2)

    # No flag is left from the first. 10 and 15 terminate, and 14 is truncated.
    fill_rollout(buffer, range(4, 8))
    returns = buffer.finish(np.float32([4, 6])).returns
    assert returns.tolist() == [-13, -19.625, -10, -21.25, -16.5, -20.5, -9, -15]


def test_a_rollout_restored_halfway_gives_the_same_batch():
    original, restored, last_values = rollout(True), rollout(True), np.float32([1, 1])
    fill_rollout(original, range(4))
    original.finish(last_values)
    fill_rollout(original, [10, 11])  # 20 terminates and 21 is truncated
    restored.load_state_dict(original.state_dict())
    for buffer in (original, restored):
        fill_rollout(buffer, [12, 13])
    assert_close(restored.finish(last_values), original.finish(last_values), rtol=0, atol=0)
