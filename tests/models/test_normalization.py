"""Running statistics of observations."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from torch import tensor

from rl_runner.algorithms import PPO
from rl_runner.models.preprocessing import RunningMoments


def test_moments_by_hand():
    moments = RunningMoments(1)
    moments.update(tensor([[1.0], [3.0]]))
    moments.update(tensor([[8.0]]))
    # Mean 12 / 3; variance (9 + 1 + 16) / 3. The prior weighs 1e-4 of a row.
    assert (moments.mean.item(), moments.variance.item()) == pytest.approx((4, 26 / 3), rel=1e-4)
    standardized = moments.standardize(tensor([[7.0], [1e6], [-1e6]])).flatten().tolist()
    assert standardized == pytest.approx([3 / (26 / 3) ** 0.5, 10, -10], rel=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_moments_do_not_depend_on_how_rows_are_grouped(seed):
    random = np.random.default_rng(seed)
    rows = random.normal([0, 5, -20], [0.5, 1, 30], (500, 3))
    moments = RunningMoments(3)
    for group in np.split(rows, np.unique(random.integers(1, 500, 60))):
        moments.update(torch.from_numpy(group))
    np.testing.assert_allclose(moments.mean, rows.mean(0), rtol=1e-4)
    np.testing.assert_allclose(moments.variance, rows.var(0), rtol=1e-4)


def test_only_fresh_observations_move_the_statistics():
    ppo = PPO(Box(-99, 99, (1,)), Discrete(2), normalize_observations=True)
    rows, other = tensor([[2.0], [6.0]]), tensor([[50.0]])
    assert ppo.observe(rows).flatten().tolist() == pytest.approx([-1, 1], abs=1e-3)
    ppo.prepare(other)
    ppo.policy(other)
    assert ppo.prepare(rows).flatten().tolist() == pytest.approx([-1, 1], abs=1e-3)
