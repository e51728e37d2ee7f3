"""A step that an env spent on a reset weighs nothing in an update."""

import pytest
import torch
from gymnasium.spaces import Box, Discrete

from rl_runner.algorithms import A2C, PPO, RolloutBatch


@pytest.mark.parametrize(
    ("kind", "settings"), [(A2C, {}), (PPO, {"update_epochs": 2, "ent_coef": 0.1})]
)
def test_an_update_is_that_of_the_valid_steps_alone(kind, settings):
    draw = torch.Generator().manual_seed(0)
    numbers = torch.randn(3, 12, generator=draw) / 4
    actions, valid = torch.arange(12) % 2, torch.arange(12) % 4 > 0
    rollout = RolloutBatch(torch.randn(12, 3, generator=draw), actions, *numbers, valid)
    alone = rollout.select(valid.nonzero().squeeze(1))._replace(valid=None)
    found = []
    for batch in (rollout, alone):
        algorithm = kind(Box(-9, 9, (3,)), Discrete(2), hidden_sizes=[4], **settings)
        found.append((algorithm.update(batch).metrics, algorithm.policy.state_dict()))
    torch.testing.assert_close(*found)


@pytest.mark.parametrize(
    ("valid", "expected"),
    [([1, 1, 0, 1], [-1, 0, 0, 1]), ([0, 1, 0, 0], [0, 4, 0, 0]), ([0, 0, 0, 0], [0, 0, 0, 0])],
)
def test_advantages_are_standardised_over_the_valid_steps(valid, expected):
    valid, zeros = torch.tensor(valid).bool(), torch.zeros(4)
    batch = RolloutBatch(zeros, zeros, zeros, torch.tensor([2.0, 4, 9, 6]) * valid, zeros, valid)
    assert batch.with_standard_advantages().advantages.tolist() == pytest.approx(expected)


@pytest.mark.parametrize("shape", [(4,), (4, 1), (4, 4), (4, 2, 3)])
def test_a_mean_leaves_out_the_rows_of_invalid_steps(shape):
    valid, zeros = torch.tensor([True, False, True, True]), torch.zeros(4)
    values = torch.rand(shape, generator=torch.Generator().manual_seed(0))
    batch = RolloutBatch(zeros, zeros, zeros, zeros, zeros, valid)
    torch.testing.assert_close(batch.mean(values), values[valid].mean())
