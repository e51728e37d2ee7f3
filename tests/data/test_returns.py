"""Advantages."""

import numpy as np
import pytest

from rl_runner.core.rollouts import generalized_advantages


def column(*values):
    return np.array(values)[:, None]


@pytest.mark.parametrize(
    ("terminated", "truncated", "expected"),
    [
        # The errors r + 0.5 V' - V are 1.5, 6 and 3, and each step back carries 0.5(0.8) = 0.4.
        (False, False, [1.5 + 0.4 * 7.2, 6 + 0.4 * 3, 3]),
        (False, True, [1.5 + 0.4 * 6, 6, 3]),
        # Termination also drops V' from the middle error: 2 - 1.
        (True, False, [1.5 + 0.4 * 1, 1, 3]),
        (True, True, [1.5 + 0.4 * 1, 1, 3]),
    ],
)
def test_gae_by_hand(terminated, truncated, expected):
    advantages = generalized_advantages(
        rewards=column(1.0, 2.0, 3.0),
        values=column(0.0, 1.0, 2.0),
        next_values=column(1.0, 10.0, 4.0),
        terminated=column(False, terminated, False),
        truncated=column(False, truncated, False),
        gamma=0.5,
        gae_lambda=0.8,
    )
    assert advantages.ravel() == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(10))
def test_gae_is_the_discounted_sum_of_errors_to_the_end_of_the_episode(seed):
    random = np.random.default_rng(seed)
    shape = (random.integers(1, 20), random.integers(1, 5))
    rewards, values, next_values = random.normal(size=(3, *shape))
    terminated, truncated = random.random((2, *shape)) < 0.15
    gamma, gae_lambda = random.random(2)
    errors = np.where(terminated, rewards, rewards + gamma * next_values) - values
    expected = np.zeros(shape)
    for start, env in np.ndindex(shape):
        for step in range(start, shape[0]):
            expected[start, env] += (gamma * gae_lambda) ** (step - start) * errors[step, env]
            if terminated[step, env] or truncated[step, env]:
                break
    advantages = generalized_advantages(
        rewards, values, next_values, terminated, truncated, gamma, gae_lambda
    )
    np.testing.assert_allclose(advantages, expected)
