"""Named streams, and the global generators."""

import random

import numpy as np
import torch

from rl_runner.core.randomness import Stream, seeded_globals, stream_seed


def test_no_two_seeds_names_or_indices_share_a_stream():
    seeds = {stream_seed(s, name, n) for s in range(20) for name in "ab" for n in range(20)}
    assert len(seeds) == 800
    assert not Stream(0, "a").normal(4).equal(Stream(0, "b").normal(4))


def test_seeded_globals_repeat_and_leave_no_trace():
    def draw():
        return random.random(), np.random.rand(), torch.rand(()).item()

    with seeded_globals(1, "outer"):
        undisturbed = draw(), draw()
    with seeded_globals(1, "outer"):
        first = draw()
        with seeded_globals(2, "inner"):
            assert set(draw()).isdisjoint(undisturbed[1])
        assert (first, draw()) == undisturbed
