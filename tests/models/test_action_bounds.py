"""From the algorithms' [-1, 1] to the env's bounds."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

from rl_runner.algorithms import PPO, SAC, TD3

OBSERVATIONS = Box(-1, 1, (1,))


@pytest.mark.parametrize("algorithm", [PPO, SAC, TD3])
def test_the_unit_range_is_stretched_over_the_bounds(algorithm):
    space = Box(np.float32([0, -5]), np.float32([1, 10]))
    actions = torch.tensor([[-1.0, -1.0], [0.0, 0.0], [1.0, 1.0], [1.7, -1.7]])
    mapped = algorithm(OBSERVATIONS, space, hidden_sizes=[4]).to_env(actions)
    assert mapped.tolist() == [[0, -5], [0.5, 2.5], [1, 10], [1, -5]]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("seed", range(5))
def test_rounding_never_leaves_the_space(seed, dtype):
    random = np.random.default_rng(seed)
    bounds = random.normal(size=(2, 3, 4)) * 10.0 ** random.integers(-4, 5, (2, 3, 4))
    space = Box(*np.sort(bounds, axis=0).astype(dtype), dtype=dtype)
    actions = np.float32([[-1] * 12, [1] * 12, *random.normal(size=(20, 12))])
    mapped = TD3(OBSERVATIONS, space, hidden_sizes=[4]).to_env(torch.from_numpy(actions)).numpy()
    assert mapped.dtype == dtype
    assert all(action in space for action in mapped)
    assert (abs(mapped[:2] - [space.low, space.high]) <= 1e-5 * (space.high - space.low)).all()
