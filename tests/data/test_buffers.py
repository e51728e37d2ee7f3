"""The store, under replay and under rollouts."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from torch.testing import assert_close

from rl_runner.data.rollout import WholeRollout
from rl_runner.data.store import Store, joined
from rl_runner.models.reward_scale import RewardScale
from rl_runner.spaces import ObservationLayout
from tests.data.by_hand import Fed, as_tensors, block, fed_replay


def numbered(step, num_envs):
    """Transition n goes from n to n + 0.5 and pays -n. 5n terminates, and 7n is truncated."""
    n = np.arange(step * num_envs, (step + 1) * num_envs, dtype=np.float32)
    return block(n[:, None], -n, n[:, None] + 0.5, n % 5 == 0, n % 7 == 0, actions=n.astype(int))


def replay(capacity, num_envs, seed=0):
    return fed_replay(ObservationLayout(Box(0, 999, (1,))), capacity, num_envs, seed=seed)


def fill_replay(buffer, steps):
    for step in steps:
        buffer.add(numbered(step, buffer.num_envs))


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
        assert_close(batch[1:6], (n.long(), -n, n[:, None] + 0.5, 0.5 * (n % 5 != 0), None))


@pytest.mark.parametrize("steps", [2, 7], ids=["part full", "wrapped"])
def test_restored_replay_goes_on_as_the_original(steps):
    original, restored = replay(10, 2), replay(10, 2, seed=1)
    fill_replay(original, range(steps))
    original.sample(3)
    restored.load_state_dict(original.state_dict())
    for buffer in (original, restored):
        fill_replay(buffer, [steps])
    assert_close(restored.sample(100), original.sample(100))


def test_a_block_of_many_steps_is_stored_as_its_steps_are():
    at_once, singly = replay(12, 2), replay(12, 2)
    fill_replay(singly, range(8))
    for steps in (range(4), range(4, 6), range(6, 8)):
        assert at_once.store.room >= len(steps)
        at_once.add(joined([numbered(step, 2) for step in steps]))
    assert_close(at_once.sample(50), singly.sample(50))


def test_replay_never_draws_a_step_that_is_no_transition():
    buffer = replay(6, 2)
    for step in range(3):
        buffer.add(numbered(step, 2) | {"valid": np.array([True, step != 1])})
    restored = replay(6, 2)
    restored.load_state_dict(buffer.state_dict())
    for each in (buffer, restored):
        assert each.sample(500).actions.unique().tolist() == [0, 1, 2, 4, 5]


def rollout(normalize_rewards=False):
    """The states after its last step are worth 4 and 6."""
    latest = np.float32([4, 6]).copy
    picker = WholeRollout(Store(8, 2), latest, 0.5, 1.0)
    picker.scale = RewardScale(2, 0.5, is_robust=False) if normalize_rewards else None
    return Fed(picker)


def fill_rollout(buffer, steps, **others):
    """Each state is worth 2, and each that an episode is truncated in is worth 10."""
    for step in steps:
        own = numbered(step, 2)
        n = own.pop("observations")
        values = {"values": np.float32([2, 2]), "final_values": np.float32([10, 10])}
        buffer.add(own | values | {"leaf 0": n, "log_probs": n[:, 0] / 8, **others})


def finish(buffer):
    return as_tensors(buffer.picker.pick())


def test_a_step_that_is_no_transition_keeps_its_row_and_has_no_advantage():
    buffer = rollout()
    fill_rollout(buffer, [0])  # env 0 terminates, and spends the next step on its reset
    fill_rollout(buffer, [1], valid=np.array([False, True]), terminated=np.array([True, False]))
    fill_rollout(buffer, [2, 3])
    batch = finish(buffer)
    assert batch.actions.tolist() == list(range(8))
    assert batch.valid.tolist() == [n != 2 for n in range(8)]
    assert batch.returns.tolist() == [0, -3.75, 2, -5.5, -6, -5, -4, -2]
    assert batch.advantages[2] == 0


def test_an_episode_that_is_left_bootstraps_from_its_ending():
    buffer = rollout()
    fill_rollout(buffer, range(4))  # 7 is truncated already, and keeps its own ending
    buffer.truncate(np.array([True, True]), final_values=np.float32([20, 20]))
    assert finish(buffer).returns[-2:].tolist() == [-6 + 10, -7 + 5]


def test_rollouts_by_hand():
    buffer = rollout()
    fill_rollout(buffer, range(4))
    batch = finish(buffer)
    n = torch.arange(8.0)
    assert_close(batch[:3], (n[:, None], n.long(), n / 8))
    # Env 0: 0 terminates; 6 gets -6 + 0.5(4) = -4; 4 gets -4 - 2 = -6; 2 gets -2 - 3 = -5.
    # Env 1: 7 is truncated, -7 + 0.5(10) = -2; 5 terminates; 3 gets -3 - 2.5; 1 gets -1 - 2.75.
    assert batch.returns.tolist() == [0, -3.75, -5, -5.5, -6, -5, -4, -2]
    assert_close(batch.advantages, batch.returns - 2)

    # No flag is left from the first. 10 and 15 terminate, and 14 is truncated.
    fill_rollout(buffer, range(4, 8))
    returns = finish(buffer).returns
    assert returns.tolist() == [-13, -19.625, -10, -21.25, -16.5, -20.5, -9, -15]


def test_a_rollout_restored_halfway_gives_the_same_batch():
    original, restored = rollout(True), rollout(True)
    fill_rollout(original, range(4))
    finish(original)
    fill_rollout(original, [10, 11])  # 20 terminates and 21 is truncated
    restored.load_state_dict(original.state_dict())
    for buffer in (original, restored):
        fill_rollout(buffer, [12, 13])
    assert_close(finish(restored), finish(original), rtol=0, atol=0)
