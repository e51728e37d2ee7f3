"""Prioritised sampling and its sum tree."""

from copy import deepcopy

import numpy as np
import pytest
from scipy.stats import chisquare

from rl_runner.core.batches import Prioritization
from rl_runner.core.randomness import Stream
from rl_runner.data.samplers import PrioritizedSampler
from rl_runner.data.store import Store
from rl_runner.data.sum_tree import SumTree


def draw(sampler, count, progress=0.0):
    sampler.count = count
    return sampler.draw(progress)


def sampler_with(priorities, alpha=0.5, beta=0.4, capacity=None):
    size = len(priorities)
    store = Store(capacity or size, 1)
    sampler = PrioritizedSampler(store, Stream(0, "replay"), size, Prioritization(alpha, beta))
    valid = np.ones(size, bool)
    sampler.add(store.add({"rewards": np.zeros(size), "valid": valid}), valid)
    slots, _ = sampler.draw(0.0)
    assert slots.tolist() == list(range(size))  # equal priorities, and one draw from each stratum
    sampler.reprioritize(np.float32(priorities))
    return sampler


@pytest.mark.parametrize(
    ("progress", "expected"),
    [
        (0.0, [1, 2**-0.4, 3**-0.4, 4**-0.4]),
        (0.5, [1, 2**-0.7, 3**-0.7, 4**-0.7]),
        (1.0, [1, 1 / 2, 1 / 3, 1 / 4]),
    ],
)
def test_importance_weights_by_hand(progress, expected):
    # The probabilities are 0.1, 0.2, 0.3 and 0.4, so a weight is (4 p)^-beta / (4 * 0.1)^-beta.
    slots, weights = draw(sampler_with([1.0, 4.0, 9.0, 16.0]), 100, progress)
    assert np.bincount(slots).tolist() == [10, 20, 30, 40]
    assert weights.tolist() == pytest.approx([expected[slot] for slot in slots], rel=1e-5)


@pytest.mark.parametrize("capacity", [40, 3000, 100_000])
@pytest.mark.parametrize("alpha", [0.0, 0.6, 1.0])
def test_frequencies_match_the_priorities(capacity, alpha):
    priorities = np.random.default_rng(0).uniform(0.1, 5, 40)
    sampler = sampler_with(priorities, alpha, capacity=capacity)
    slots = np.concatenate([draw(sampler, 3)[0] for _ in range(2000)])
    shares = priorities**alpha / (priorities**alpha).sum()
    assert chisquare(np.bincount(slots), shares * len(slots)).pvalue > 0.01


def test_a_new_transition_gets_the_largest_priority_so_far():
    sampler = sampler_with([1.0, 16.0], capacity=3)
    sampler.add(slice(1, 3), np.ones(2, bool))
    assert sampler.masses.values.tolist() == pytest.approx([1, 4, 4])


def test_a_transition_without_error_can_still_be_drawn():
    slots, weights = draw(sampler_with([0.0, 0.0]), 10)
    assert (np.bincount(slots).tolist(), weights.tolist()) == ([5, 5], [1] * 10)


@pytest.mark.parametrize("fault", [np.nan, np.inf])
def test_a_diverged_update_leaves_the_priorities_alone(fault):
    assert sampler_with([4.0, fault]).masses.values.tolist() == [1, 1]


def test_a_restored_sampler_goes_on_as_the_original_also_in_a_larger_buffer():
    original = sampler_with(np.random.default_rng(0).uniform(0, 9, 5000), capacity=6000)
    restored = sampler_with([1.0], capacity=70_000)
    restored.load_state_dict(deepcopy(original.state_dict()))
    draws = []
    for sampler in (original, restored):
        sampler.add(slice(5000, 5100), np.ones(100, bool))
        draws.append([part.tolist() for part in draw(sampler, 500, 0.3)])
    assert draws[0] == draws[1]


@pytest.mark.parametrize("size", [1, 7, 2048, 2049, 40_000, 600_001])
def test_the_tree_finds_what_a_running_sum_finds(size):
    rng, tree, plain = np.random.default_rng(size), SumTree(size), np.zeros(size)
    for _ in range(5):
        indices = rng.integers(size, size=300)  # with repeats, and most left at 0
        tree.set(indices, values := rng.lognormal(0, 3, 300))
        plain[indices] = values
        shares, ends = rng.random(500), plain.cumsum()
        assert np.array_equal(tree.find(shares), ends.searchsorted(shares * ends[-1], "right"))
        edges = np.concatenate([[0, 1], ends[indices] / ends[-1]])
        assert plain[tree.find(edges)].all()


def test_the_tree_grows_by_one_level_for_sixteen_times_the_size():
    assert [len(SumTree(2048 * 16**power).levels) for power in range(4)] == [1, 2, 3, 4]
