"""Losses and targets against values worked out by hand."""

import math

import pytest
import torch
from torch import nn, tensor

from rl_runner.algorithms import (
    ReplayBatch,
    RolloutBatch,
    a2c_loss,
    dqn_loss,
    ppo_loss,
    sac_loss,
    td3_loss,
)
from rl_runner.models import CriticEnsemble, TD3Actor, TD3Critic
from rl_runner.models.actors import SquashedGaussianActor


class Constant(nn.Module):
    def __init__(self, *outputs):
        super().__init__()
        self.outputs = nn.Parameter(tensor(outputs))

    def forward(self, observations):
        return self.outputs.expand(len(observations), -1)


class LinearCritics(nn.Module):
    """Critic i gives observation + slopes[i] * action."""

    def __init__(self, *slopes):
        super().__init__()
        self.slopes = nn.Parameter(tensor(slopes))

    def forward(self, observations, actions, member=None):
        values = observations[:, 0] + self.slopes[:, None] * actions[:, 0]
        return values if member is None else values[member]


def critics(kind):
    """Online slopes 2 and 1; target slopes 4 and -2."""
    ensemble = kind(LinearCritics(2.0, 1.0))
    ensemble.target.slopes.copy_(tensor([4.0, -2.0]))
    return ensemble


def numbers(metrics):
    return {name: value.item() for name, value in metrics.items()}


def close(expected):
    return pytest.approx(expected, abs=1e-5)


# The online critics give [1 + 2(0.5), 2 + 2(-1)] = [2, 0] and [1.5, 1]. The second row is terminal.
REPLAY = ReplayBatch(
    observations=tensor([[1.0], [2.0]]),
    actions=tensor([[0.5], [-1.0]]),
    rewards=tensor([1.0, 3.0]),
    next_observations=tensor([[10.0], [20.0]]),
    discounts=tensor([0.5, 0.0]),
)
ROLLOUT = RolloutBatch(
    observations=torch.zeros(4, 1),
    actions=torch.zeros(4),
    log_probs=tensor([-1.0, -2.0, -1.0, -2.0]),
    advantages=tensor([2.0, -1.0, 4.0, -3.0]),
    returns=tensor([1.0, 2.0, 3.0, 4.0]),
)
VALUES = tensor([0.0, 2.0, 5.0, 3.0])  # value loss (1 + 0 + 4 + 1) / 4 = 1.5
ENTROPY = tensor([0.2, 0.4, 0.6, 0.8])  # mean 0.5


def test_a2c():
    log_probs = tensor([-0.5, -1.0, -2.0, -1.0])
    metrics = a2c_loss(ROLLOUT, log_probs, VALUES, ENTROPY, ent_coef=0.1, vf_coef=0.4)
    # Policy: -(-1 + 1 - 8 + 3) / 4 = 1.25. Sum: 1.25 + 0.4(1.5) - 0.1(0.5).
    assert numbers(metrics) == close(
        {"loss": 1.8, "policy_loss": 1.25, "value_loss": 1.5, "entropy_loss": -0.5}
    )


def test_ppo():
    log_probs = (ROLLOUT.log_probs + tensor([1.5, 0.5, 0.9, 2.0]).log()).requires_grad_()
    metrics = ppo_loss(
        ROLLOUT, log_probs, VALUES, ENTROPY, clip_coef=0.2, ent_coef=0.1, vf_coef=0.4
    )
    # Ratio times advantage, the worse of clipped and not: 1.2(2), 0.8(-1), 0.9(4), 2(-3).
    assert numbers(metrics) == close(
        {
            "policy_loss": -(2.4 - 0.8 + 3.6 - 6) / 4,
            "value_loss": 1.5,
            "entropy_loss": -0.5,
            "loss": 0.2 + 0.6 - 0.05,
            "approx_kl": (0.5 - 0.5 - 0.1 + 1 - math.log(1.5 * 0.5 * 0.9 * 2)) / 4,
            "clip_fraction": 0.75,
        }
    )
    metrics["loss"].backward()
    assert log_probs.grad.tolist() == close([0, 0, -3.6 / 4, 6 / 4])


@pytest.mark.parametrize(
    ("kind", "loss", "slopes"),
    [("mse", (9 + 0.25) / 2, [-3, 0.5]), ("huber", (2.5 + 0.125) / 2, [-0.5, 0.25])],
)
def test_dqn(kind, loss, slopes):
    q_values = tensor([[9.0, 1.0], [3.5, 7.0]], requires_grad=True)
    next_q_values = tensor([[2.0, 6.0], [50.0, 60.0]], requires_grad=True)
    metrics = dqn_loss(REPLAY._replace(actions=tensor([1, 0])), q_values, next_q_values, loss=kind)
    # Values 1 and 3.5 against targets 1 + 0.5(6) = 4 and 3: errors of -3 and 0.5.
    assert numbers(metrics) == close(
        {"loss": loss, "q_value_mean": 2.25, "target_mean": 3.5, "td_error_mean": 1.75}
    )
    metrics["loss"].backward()
    assert q_values.grad.flatten().tolist() == close([0, *slopes, 0])
    assert next_q_values.grad is None


def td3_actor(has_target=True):
    """The online actor gives 0.5 and the target actor -0.25."""
    actor = TD3Actor(Constant(math.atanh(0.5)), has_target)
    if has_target:
        actor.target.outputs.fill_(math.atanh(-0.25))
    return actor


@pytest.mark.parametrize(
    ("kind", "loss"),
    [("mse", (12.25 + 9) / 2 + (16 + 4) / 2), ("huber", (3 + 2.5) / 2 + (3.5 + 1.5) / 2)],
)
def test_td3_takes_next_actions_from_the_target_actor(kind, loss):
    metrics = td3_loss(td3_actor(), critics(TD3Critic), REPLAY, torch.zeros(2, 1), loss=kind)
    # Next action -0.25, value min(10 - 1, 10 + 0.5) = 9, targets 1 + 0.5(9) = 5.5 and 3.
    # Errors 3.5, 3 and 4, 2. The actor's 0.5 is worth 2 and 3 to the first critic.
    assert numbers(metrics) == close(
        {"critic_loss": loss, "target_q_mean": 4.25, "actor_loss": -2.5}
    )


def test_td3_without_a_target_actor_uses_the_current_one():
    metrics = td3_loss(td3_actor(False), critics(TD3Critic), REPLAY, torch.ones(2, 1))
    # Next action 0.5 + 0.2, value min(10 + 2.8, 10 - 1.4) = 8.6, targets 5.3 and 3.
    assert metrics["target_q_mean"].item() == close(4.15)


def test_td3_clips_the_smoothing_and_then_the_action():
    actor = td3_actor()
    actor.target.outputs.fill_(math.atanh(0.75))
    actions = actor.act_target(torch.zeros(4, 1), tensor([[0.0], [-1.0], [-9.0], [2.0]]))
    assert actions.flatten().tolist() == close([0.75, 0.75 - 0.2, 0.75 - 0.5, 1.0])


def test_sac_takes_next_actions_from_the_current_actor():
    actor = SquashedGaussianActor(Constant(9.0, 0.0), 1)
    with torch.no_grad():  # what a copy made at the start would miss
        actor.network.outputs.copy_(tensor([math.atanh(0.6), math.log(2)]))
    to_zero = torch.full((2, 1), -math.atanh(0.6) / 2)
    metrics = sac_loss(
        actor, critics(CriticEnsemble), REPLAY, torch.zeros(2, 1), to_zero, alpha=0.1
    )
    # With a deviation of 2, log N(mean) = -log(2 sqrt(2 pi)) = -1.612086.
    # Next action 0: log pi = -1.612086 - 0.346574^2 / 2 = -1.672143, and both targets give 10.
    target = 1 + 0.5 * (10 + 0.1672143)
    errors = [target - 2, 3, target - 1.5, 2]
    # Action 0.6: log pi = -1.612086 - log(0.64) = -1.165799; the lower critic gives 1.6 and 2.6.
    assert numbers(metrics) == close(
        {
            "critic_loss": 0.5 * sum(error**2 for error in errors) / 2,
            "target_q_mean": (target + 3) / 2,
            "actor_loss": -2.1 - 0.1165799,
            "entropy_term": 0.1165799,
            "entropy": 1.165799,
        }
    )


def test_sac_values_the_next_action_by_the_lower_target_critic():
    actor = SquashedGaussianActor(Constant(math.atanh(0.5), 0.0), 1)
    noise = torch.zeros(2, 1)
    metrics = sac_loss(actor, critics(CriticEnsemble), REPLAY, noise, noise, alpha=0.0)
    assert metrics["target_q_mean"].item() == close((1 + 0.5 * min(10 + 2, 10 - 1) + 3) / 2)


@pytest.mark.parametrize("mean", [10.0, -10.0, 1000.0])
def test_sac_is_finite_where_tanh_saturates(mean):
    actor = SquashedGaussianActor(Constant(mean, 0.0), 1)
    noise = tensor([[0.5], [-1.0]])
    metrics = sac_loss(actor, critics(CriticEnsemble), REPLAY, noise, noise)
    metrics["actor_loss"].backward()
    assert actor.sample(REPLAY.observations, noise).log_probs.isfinite().all()
    assert all(value.isfinite() for value in metrics.values())
    assert actor.network.outputs.grad.isfinite().all()


def test_a_column_that_would_broadcast_is_refused():
    columns = REPLAY._replace(rewards=REPLAY.rewards[:, None])
    with pytest.raises(ValueError, match="shape"):
        td3_loss(td3_actor(), critics(TD3Critic), columns, torch.zeros(2, 1))
    with pytest.raises(ValueError, match="shape"):
        dqn_loss(columns._replace(actions=tensor([0, 1])), torch.ones(2, 2), torch.ones(2, 2))
    for loss in (a2c_loss, ppo_loss):
        with pytest.raises(ValueError, match="values has the shape"):
            loss(ROLLOUT, ROLLOUT.log_probs, VALUES[:, None], ENTROPY)
        with pytest.raises(ValueError, match="shape"):
            loss(ROLLOUT, ROLLOUT.log_probs[:, None], VALUES, ENTROPY)
