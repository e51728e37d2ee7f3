"""Recorded steps as a store, their held-out tenth, and batches that mix them with an env's."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from rl_runner.core.batches import Prioritization
from rl_runner.core.randomness import Stream
from rl_runner.data.dataset import Dataset
from rl_runner.data.replay import NSteps, SingleSteps, replay_store
from rl_runner.data.samplers import PrioritizedSampler, UniformSampler
from rl_runner.data.with_data import WithData
from rl_runner.models.reward_scale import RewardScale
from rl_runner.spaces import ActionLayout, ObservationLayout

LAYOUT = ObservationLayout(Box(-99, 99, (1,)))


def episodes(*lengths):
    """Row i shows i and pays i. The first episode terminates, and the others are cut."""
    ends = np.cumsum(np.add(lengths, 1)) - 1
    rows = np.arange(ends[-1] + 1)
    valid, terminated = ~np.isin(rows, ends), rows == ends[0] - 1
    columns = rows[:, None].astype("f"), 0 * rows, (rows * valid).astype("f"), terminated
    return Dataset(LAYOUT, ActionLayout(Discrete(2)), *columns, np.isin(rows, ends[1:] - 1), valid)


def picker_of(store, n=1, exponents=None):
    stream = Stream(0, "")
    sampler = UniformSampler(store, stream, 8)
    if exponents:
        sampler = PrioritizedSampler(store, stream, 8, exponents)
    return NSteps(store, sampler, 0.5, n) if n > 1 else SingleSteps(store, sampler, 0.5)


def transitions(picker):
    """All that many draws give: by the observation, its reward, successor and discount."""
    batch, _ = picker.draw(0, 500)
    columns = batch.observations[:, 0], batch.rewards, batch.next_observations[:, 0]
    return {row[0]: tuple(row[1:]) for row in np.column_stack([*columns, batch.discounts]).tolist()}


def test_no_step_crosses_a_reset_and_only_a_true_end_has_no_discount():
    store = episodes(2, 2).store()
    assert transitions(picker_of(store)) == {
        0: (0, 1, 0.5),
        1: (1, 2, 0),
        3: (3, 4, 0.5),
        4: (4, 5, 0.5),
    }
    assert transitions(picker_of(store, n=3)) == {
        0: (0.5, 2, 0),
        1: (1, 2, 0),
        3: (5, 5, 0.25),
        4: (4, 5, 0.5),
    }


def test_every_tenth_episode_is_held_out():
    kept, held = episodes(*[2] * 21).split()
    assert np.flatnonzero(held.valid).tolist() == [27, 28, 57, 58]
    assert kept.valid.sum() == 38
    assert not (kept.valid & held.valid).any()


def test_of_few_episodes_the_last_steps_are_held_out_and_no_return_reads_them():
    kept, held = episodes(5, 15).split()
    assert np.flatnonzero(held.valid).tolist() == [19, 20]
    found = transitions(picker_of(kept.store(), n=3))
    assert max(found) == 18
    assert found[18] == (18, 19, 0.5)


@pytest.mark.parametrize("lengths", [(3,), (4, 9, 2), (1,) * 11])
def test_side_by_side_it_gives_every_step_and_each_stretch_in_order(lengths):
    data = episodes(*lengths)
    rows = np.array(list(data.side_by_side(4)))
    assert set(rows.flat) == set(np.flatnonzero(data.valid))
    assert (np.diff(rows, axis=0) > 0).all()


def test_the_scale_of_rewards_is_that_of_an_env_which_played_the_data():
    data, names = episodes(3, 4), ("rewards", "terminated", "truncated")
    played, recorded = RewardScale(1, 0.5, True), RewardScale(5, 0.5, True)
    played.notice({name: getattr(data, name)[data.valid] for name in names})
    recorded.take_in({n: getattr(data, n)[rows] for n in names} for rows in data.side_by_side(99))
    assert recorded.scaled(np.ones(1)) == pytest.approx(played.scaled(np.ones(1)))
    assert recorded.returns.tolist() == [0] * 5


def mixed(share, exponents=None):
    data = episodes(2, 2)
    recorded = picker_of(data.store(), exponents=exponents)
    recorded.sampler.add(slice(0, len(recorded)), data.valid[:-1])
    return WithData(picker_of(replay_store(4, 1, LAYOUT), exponents=exponents), recorded, share)


def add_a_step(picker):
    seen, no = np.float32([[-7]]), np.zeros(1, bool)
    block = {"observations": seen, "next_observations": seen, "actions": np.ones(1, int)}
    block |= {"rewards": np.float32([-7]), "terminated": no, "truncated": no}
    picker.notice(block, picker.store.add(block))


@pytest.mark.parametrize(("share", "count"), [(0, 0), (0.25, 2), (0.5, 4), (1, 8)])
def test_a_batch_has_its_share_of_the_data_and_at_first_nothing_else(share, count):
    picker = mixed(share)
    assert (picker.pick().rewards >= 0).all()
    add_a_step(picker)
    assert (picker.pick().rewards >= 0).sum() == count


def test_priorities_go_back_to_the_steps_that_they_are_of():
    add_a_step(picker := mixed(0.5, Prioritization(1, 1)))
    picker.reprioritize(np.abs(picker.pick().rewards) + 10)
    assert picker.recorded.sampler.masses.values[:5] == pytest.approx([10, 11, 0, 13, 14])
    assert picker.live.sampler.masses.values[0] == pytest.approx(17)
