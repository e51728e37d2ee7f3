"""`reset_parameters` on our layers, and `reinitialize` on an algorithm."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from torch import nn

from rl_runner import InputError, RunError
from rl_runner.algorithms import A2C, DQN, PPO, SAC, CrossQ, ReplayBatch
from rl_runner.registry import get_algorithm_spec
from tests.tiny_envs import VARIANTS_AND_KINDS, where_known

VECTOR, IMAGE = Box(-9, 9, (3,)), Box(0, 255, (1, 16, 16), np.uint8)
ACTIONS = {"discrete": Discrete(3), "bounded": Box(-1, 1, (2,))}


def flat(module):
    return nn.utils.parameters_to_vector(module.parameters()).detach().clone()


def trained(kind, actions="bounded", **settings):
    algorithm, rows = kind(VECTOR, ACTIONS[actions], hidden_sizes=[8], **settings), torch.rand(8, 3)
    for _ in range(3):
        algorithm.update(ReplayBatch(rows, algorithm.explore(rows), rows[:, 0], rows, rows[:, 1]))
    return algorithm


@pytest.mark.parametrize(
    ("algo", "kind", "own", "space"),
    [
        *((*each, VECTOR) for each in VARIANTS_AND_KINDS),
        ("ppo", "bounded", {"recurrent": "lstm", "layer_norm": True, "log_std_init": -2}, IMAGE),
    ],
    ids=str,
)
def test_reset_parameters_draws_every_weight_as_it_was_first_drawn(algo, kind, own, space):
    settings = where_known(algo, {"hidden_sizes": [200]}) | own
    algorithm = get_algorithm_spec(algo).algorithm(space, ACTIONS[kind], **settings)
    torch.manual_seed(0)
    for network in (part for part in vars(algorithm).values() if isinstance(part, nn.Module)):
        first = deepcopy(dict(network.named_parameters()))
        for weight in network.parameters():
            weight.detach().fill_(torch.nan)
        network.apply(lambda part: getattr(part, "reset_parameters", lambda: None)())
        for name, weight in network.named_parameters():
            if len(first[name].unique()) == 1 and weight.numel() > 1:
                assert weight.equal(first[name]), name
            elif weight.numel() >= 200:
                assert 0.8 < weight.std() / first[name].std() < 1.25, name
            assert weight.isfinite().all(), name


@pytest.mark.parametrize("keep", [0.0, 0.75])
def test_weights_move_toward_new_ones_in_place_and_their_targets_with_them(keep):
    sac = trained(SAC)
    fresh, old, old_target = deepcopy(sac), flat(sac.critic.network), flat(sac.critic.target)
    places, actor = [p.data_ptr() for p in sac.critic.parameters()], flat(sac.actor)
    fresh.reinitialize(fresh.critic)
    new = flat(fresh.critic.network)
    sac.reinitialize(sac.critic, keep)
    assert (new != old).all()
    torch.testing.assert_close(flat(sac.critic.network), keep * old + (1 - keep) * new)
    torch.testing.assert_close(flat(sac.critic.target), keep * old_target + (1 - keep) * new)
    assert [p.data_ptr() for p in sac.critic.parameters()] == places
    assert flat(sac.actor).equal(actor)
    assert not any(moment.any() for moment in sac.critic_optimizer.state.values())
    assert all(moment.any() for moment in sac.actor_optimizer.state.values())


def test_one_layer_loses_only_its_own_moments():
    dqn = trained(DQN, "discrete")
    first, last = dqn.network.action_stream.layers
    before = flat(first)
    dqn.reinitialize(last)
    assert flat(first).equal(before)
    assert flat(dqn.target.action_stream.layers[1]).equal(flat(last))
    means = dqn.optimizer.split(dqn.optimizer.state["mean"])
    assert [bool(part.any()) for part in means] == [True, True, False, False]
    assert dqn.optimizer.state["steps"] == 3


def test_each_reset_is_another_and_leaves_torchs_generator_alone():
    ppo, state = PPO(VECTOR, Discrete(2)), torch.get_rng_state()
    draws = [(ppo.reinitialize(ppo.model), flat(ppo.model))[1] for _ in range(2)]
    assert not draws[0].equal(draws[1])
    assert torch.get_rng_state().equal(state)


def test_running_statistics_and_tensorflows_moments_start_again():
    crossq = trained(CrossQ, critic_hidden_sizes=[8])
    norm = crossq.critic.network.mlp.norms[0]
    assert norm.passes == 3
    crossq.reinitialize(crossq.critic)
    assert (norm.passes, norm.running_mean.any(), norm.running_variance.mean()) == (0, False, 1)
    a2c = A2C(VECTOR, Discrete(2), rmsprop="tensorflow")
    a2c.optimizer.minimize(sum(p.sum() for p in a2c.model.parameters()))
    a2c.reinitialize(a2c.model)
    assert (a2c.optimizer.state["square"] == 1).all()


def test_what_is_frozen_stays_and_what_cannot_be_drawn_is_named():
    dqn = trained(DQN, "discrete")
    frozen = dqn.network.action_stream.layers[0].requires_grad_(False)
    before = flat(frozen)
    dqn.reinitialize(dqn.network)
    assert flat(frozen).equal(before)
    dqn.network.gain = nn.Parameter(torch.ones(1))
    before = flat(dqn.network)
    with pytest.raises(RunError, match=r"cannot draw gain anew.*reset_parameters"):
        dqn.reinitialize(dqn.network)
    assert flat(dqn.network).equal(before)
    with pytest.raises(InputError, match="keep must be from 0 to 1"):
        dqn.reinitialize(dqn.network, 80)
