"""The flat optimisers against torch.optim."""

from copy import deepcopy
from functools import partial

import pytest
import torch
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from torch import nn

from rl_runner.algorithms.optimizers import Adam, RMSprop

PAIRS = {
    "adam": (Adam, torch.optim.Adam),
    "adam with a large eps": (partial(Adam, eps=1e-2), partial(torch.optim.Adam, eps=1e-2)),
    "rmsprop": (RMSprop, partial(torch.optim.RMSprop, eps=1e-5)),
    "tensorflow": (partial(RMSprop, like_tensorflow=True), partial(RMSpropTFLike, eps=1e-5)),
}


@pytest.mark.parametrize("limit", [None, 0.5])
@pytest.mark.parametrize("name", PAIRS)
def test_steps_match_while_the_learning_rate_falls(name, limit):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 2))
    twin, rate = deepcopy(network), torch.tensor(0.0)
    ours, theirs = (
        PAIRS[name][0](network.parameters(), rate, limit),
        PAIRS[name][1](twin.parameters()),
    )
    for step in range(12):
        theirs.param_groups[0]["lr"] = rate.fill_(0.02 / (step + 1)).item()
        inputs, scale = torch.randn(8, 3), (10.0, 0.01)[step % 2]  # over the limit, then under
        ours.minimize(scale * network(inputs).square().mean())
        theirs.zero_grad()
        (scale * twin(inputs).square().mean()).backward()
        if limit:
            nn.utils.clip_grad_norm_(twin.parameters(), limit)
        theirs.step()
        torch.testing.assert_close(network.state_dict(), twin.state_dict(), rtol=0, atol=1e-6)


def test_frozen_and_unused_parameters_stay():
    used, unused, frozen = (nn.Parameter(torch.ones(2), learns) for learns in (True, True, False))
    Adam([used, unused, frozen], torch.tensor(0.25)).minimize((used * frozen).sum())
    assert torch.cat([used, unused, frozen]).tolist() == pytest.approx([0.75, 0.75, 1, 1, 1, 1])
