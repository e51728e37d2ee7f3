"""Cloning, IQL, TD3+BC and CQL: their losses, worked out by hand."""

import ast
import inspect
import math
from pathlib import Path

import pytest
import torch
from gymnasium.spaces import Box, Discrete

from rl_runner import algorithms, models
from rl_runner.algorithms import BC, CQL, DQN, IQL, SAC, TD3BC, ReplayBatch

LINE, ONE = Box(-9, 9, (1,)), Box(-1, 1, (1,))
PLAIN = {"hidden_sizes": [], "normalize_observations": False}


def batch_of(actions, rewards=(1.0, 2.0), discounts=(0.5, 0.0)):
    """From the observations 1 and 2, to 2 and 3."""
    columns = [[1.0], [2.0]], actions, rewards, [[2.0], [3.0]], discounts
    return ReplayBatch(*map(torch.tensor, columns))


def set_line(network, weights, biases):
    """Of a network, or a stack of them, that has one layer and no other parameter."""
    weight, bias = network.parameters()
    with torch.no_grad():
        weight.copy_(torch.tensor(weights).view(weight.shape))
        bias.copy_(torch.tensor(biases).view(bias.shape))


def numbers(metrics):
    return {name: float(value.detach()) for name, value in metrics.items()}


def test_cloning_a_choice_is_its_cross_entropy():
    clone = BC(LINE, Discrete(2), **PLAIN)
    set_line(clone.model.actor, [0.0, math.log(3)], [0.0, 0.0])  # odds of 1:3, then of 1:9
    loss = clone.compute_loss(batch_of([0, 1]))["loss"]
    assert loss.item() == pytest.approx(-(math.log(1 / 4) + math.log(9 / 10)) / 2)


def test_cloning_a_number_is_its_squared_error_and_the_deviation_stays():
    clone = BC(LINE, ONE, log_std_init=math.log(0.5), **PLAIN)
    set_line(clone.model.actor, [0.25], [0.0])  # 0.25 and 0.5, against 1 on the bound and 0
    loss = clone.update(batch_of([[1.0], [0.0]])).metrics["loss"]
    constant = math.log(0.5 * math.sqrt(2 * math.pi))
    assert loss.item() == pytest.approx((0.75**2 + 0.5**2) / 2 / (2 * 0.25) + constant)
    assert clone.model.distribution.log_std.item() == pytest.approx(math.log(0.5))


def an_iql(**settings):
    """Q is s + a and s + a + 1, V is s / 2 + 1, and the policy is a standard normal."""
    iql = IQL(LINE, ONE, **PLAIN, **settings)
    for critics in (iql.critic.network, iql.critic.target):
        set_line(critics, [1.0, 1.0, 1.0, 1.0], [0.0, 1.0])
    set_line(iql.value, [0.5], [1.0])
    set_line(iql.actor.network, [0.0], [0.0])
    return iql


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ({}, (math.exp(-4.5), math.exp(3))),
        ({"advantage_weight": 5}, (math.exp(-7.5), 100)),
        ({"standardize_advantages": True}, (math.exp(-4.5 / 1.625**0.5), math.exp(3 / 1.625**0.5))),
    ],
)
def test_iql(settings, weights):
    # The lower Q is 0 and 3, and V 1.5 and 2, so the advantages are -1.5 and 1.
    # The targets are 1 + 0.5 * 2 and 2, against 0 and 3 for one critic, and 1 and 4 for the other.
    found = numbers(an_iql(**settings).compute_loss(batch_of([[-1.0], [1.0]])))
    assert found == pytest.approx(
        {
            "value_loss": (0.3 * 2.25 + 0.7 * 1) / 2,
            "critic_loss": (4 + 1) / 2 + (1 + 4) / 2,
            "actor_loss": sum(weights) / 2 * (0.5 + math.log(2 * math.pi) / 2),
            "target_q_mean": 2,
        }
    )


def test_each_loss_of_iql_moves_its_own_network_alone():
    iql = an_iql()
    networks = {"value_loss": iql.value, "critic_loss": iql.critic.network, "actor_loss": iql.actor}
    for name, own in networks.items():
        loss = iql.compute_loss(batch_of([[-1.0], [0.5]]))[name]
        for network in networks.values():
            found = torch.autograd.grad(
                loss, [*network.parameters()], None, True, allow_unused=True
            )
            assert all(each is not None for each in found) == (network is own)


def test_td3_bc():
    td3 = TD3BC(LINE, ONE, **PLAIN)
    set_line(td3.actor.network, [0.0], [math.atanh(0.5)])
    set_line(td3.critic.network, [-3.0, 2.0, 0.0, 0.0], [3.0, 0.0])  # the first gives 1 and -2
    found = numbers(td3.compute_actor_loss(batch_of([[1.0], [-0.5]])))
    assert found == pytest.approx({"cloning_loss": 0.625, "actor_loss": 0.625 + 2.5 / 1.5 * 0.5})


def a_q_learner(kind, **settings):
    """Q is 0 and s log 3, and the target's is 4 and 1."""
    learner = kind(LINE, Discrete(2), loss="mse", double=True, **PLAIN, **settings)
    set_line(learner.network, [0.0, math.log(3)], [0.0, 0.0])
    set_line(learner.target, [0.0, 0.0], [4.0, 1.0])
    return learner


def test_cql():
    found = numbers(a_q_learner(CQL, conservatism=2).compute_loss(batch_of([0, 1]), None))
    td_loss = (1.5**2 + (math.log(9) - 2) ** 2) / 2  # double Q-learning takes the target's 1
    gap = (math.log(4) + math.log(10 / 9)) / 2
    own = {"td_loss": td_loss, "conservative_loss": gap, "loss": td_loss + 2 * gap}
    assert {name: found[name] for name in own} == pytest.approx(own)


def test_a_forbidden_action_is_no_part_of_the_gap():
    batch, mask = batch_of([0, 1]), torch.tensor([[True, False], [True, True]])
    learner = a_q_learner(DQN, action_mask=True)
    gaps = learner.gap_to_the_data(batch._replace(observations=(batch.observations, mask)))
    assert gaps.tolist() == pytest.approx([0, math.log(10 / 9)])


def test_imitation_adds_the_squared_error_of_the_greedy_action():
    sac, batch = SAC(LINE, ONE, **PLAIN), batch_of([[1.0], [-0.5]])
    set_line(sac.actor.network, [0.0, 0.0], [math.atanh(0.5), 0.0])
    assert sac.with_imitation(torch.tensor(3.0), batch).item() == 3
    sac.imitation = sac.scalar(2)
    assert sac.with_imitation(torch.tensor(3.0), batch).item() == pytest.approx(3 + 2 * 0.625)


@pytest.mark.parametrize(("kind", "most"), [(BC, 90), (IQL, 120), (TD3BC, 50), (CQL, 60)])
def test_each_is_short_and_uses_public_names_only(kind, most):
    source = Path(inspect.getfile(kind)).read_text()
    assert len(source.splitlines()) < most
    classes = [getattr(algorithms, name) for name in algorithms.__all__]
    public = {*algorithms.__all__, *models.__all__}
    public |= {each.settings_class.__name__ for each in classes if hasattr(each, "settings_class")}
    imports = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.ImportFrom)]
    ours = [node for node in imports if node.module.startswith("rl_runner")]
    assert {alias.name for node in ours for alias in node.names} <= public
