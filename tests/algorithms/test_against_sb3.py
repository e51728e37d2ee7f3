"""Updates against Stable-Baselines3's own `train`, from the same weights, batches and noise."""

import numpy as np
import pytest
import sb3_contrib
import stable_baselines3 as sb3
import torch
from gymnasium import Env
from gymnasium.spaces import Box, Discrete
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import ReplayBufferSamples
from torch import nn

from rl_runner.algorithms import (
    A2C,
    DDPG,
    DQN,
    PPO,
    SAC,
    TD3,
    TQC,
    CrossQ,
    ReplayBatch,
    RolloutBatch,
)

OBSERVATIONS = Box(-5, 5, (3,))
DISCRETE, CONTINUOUS = Discrete(4), Box(-1, 1, (2,))
HIDDEN, RATE, GAMMA, SIZE, UPDATES = [16, 8], 0.01, 0.9, 24, 6
# A thousandth of one Adam step.
TOLERANCE = RATE / 1000


class GlobalNoise:
    """Stands in for an algorithm's stream, and draws from where SB3 draws."""

    def normal(self, *shape):
        return torch.randn(shape)

    generator = np.random


def seed_globals(seed):
    torch.manual_seed(seed)
    np.random.seed(seed)


def make_ours(algorithm, actions, **settings):
    ours = algorithm(OBSERVATIONS, actions, hidden_sizes=HIDDEN, learning_rate=RATE, **settings)
    ours.update_noise = GlobalNoise()
    return ours


def make_theirs(algorithm, actions, **settings):
    env = Env()
    env.observation_space, env.action_space = OBSERVATIONS, actions
    settings |= {"learning_rate": RATE, "gamma": GAMMA, "seed": 0, "device": "cpu"}
    theirs = algorithm("MlpPolicy", env, policy_kwargs={"net_arch": HIDDEN}, **settings)
    theirs.set_logger(Logger(None, []))
    return theirs


def dense(*modules):
    """The weights, as [in, out], and the biases of SB3's layers."""
    layers = [layer for part in modules for layer in part.modules() if isinstance(layer, nn.Linear)]
    return [tensor for layer in layers for tensor in (layer.weight.T, layer.bias)]


def stacked(critic):
    return [torch.stack(group) for group in zip(*map(dense, critic.q_networks), strict=True)]


def flat(tensors):
    return torch.cat([tensor.detach().flatten() for tensor in tensors])


def load_weights(pairs):
    """`pairs()` lists our modules, each beside SB3's tensors in the order of its parameters."""
    for module, tensors in pairs():
        for parameter, tensor in zip(module.parameters(), tensors, strict=True):
            parameter.detach().copy_(tensor.reshape(parameter.shape))
    return [flat(tensors) for _, tensors in pairs()]


def assert_same_weights(pairs):
    for module, tensors in pairs():
        torch.testing.assert_close(flat(module.parameters()), flat(tensors), rtol=0, atol=TOLERANCE)


def assert_all_moved(pairs, before):
    for (module, _), weights in zip(pairs(), before, strict=True):
        assert (flat(module.parameters()) - weights).abs().mean() > 100 * TOLERANCE


def assert_same_losses(metrics, theirs, names):
    logged = theirs.logger.name_to_value
    expected = {
        name: logged[f"train/{key}"] for name, key in names.items() if f"train/{key}" in logged
    }
    computed = {name: metrics[name].item() for name in names if name in metrics}
    assert computed
    assert computed == pytest.approx(expected, rel=1e-4, abs=1e-6)
    logged.clear()


def compare_on_rollouts(ours, theirs, names):
    policy, buffer = theirs.policy, theirs.rollout_buffer

    def pairs():
        actor = dense(policy.mlp_extractor.policy_net, policy.action_net)
        critic = dense(policy.mlp_extractor.value_net, policy.value_net)
        log_std = (
            [(ours.model.distribution, [policy.log_std])] if hasattr(policy, "log_std") else []
        )
        return [(ours.model.actor, actor), (ours.model.critic, critic), *log_std]

    before = load_weights(pairs)
    for update in range(UPDATES):
        observations, advantages = torch.randn(SIZE, 3), 2 * torch.randn(SIZE) + 1
        with torch.no_grad():
            actions, values, log_probs = policy(observations)
        batch = RolloutBatch(
            observations, actions, log_probs, advantages, advantages + values[:, 0]
        )
        buffer.reset()
        for name in ("observations", "actions", "log_probs", "advantages", "returns"):
            array, column = getattr(buffer, name), getattr(batch, name)
            array[:] = column.reshape(array.shape).numpy()
        buffer.full = True
        seed_globals(update)
        theirs.train()
        seed_globals(update)
        assert_same_losses(ours.update(batch).metrics, theirs, names)
        assert_same_weights(pairs)
    assert_all_moved(pairs, before)


def compare_on_replay(ours, theirs, pairs, names, after_update=lambda: None):
    for name, parameter in theirs.policy.named_parameters():
        if "target" in name:  # so that using the wrong one of a network and its target shows
            parameter.detach().add_(0.2 * torch.randn_like(parameter))
    before = load_weights(pairs)
    for update in range(UPDATES):
        observations, next_observations = torch.randn(2, SIZE, 3)
        rewards, dones = 2 * torch.randn(SIZE), (torch.rand(SIZE) < 0.3).float()
        discrete = theirs.action_space == DISCRETE
        actions = torch.randint(4, (SIZE,)) if discrete else 2 * torch.rand(SIZE, 2) - 1
        samples = ReplayBufferSamples(
            observations,
            actions.view(SIZE, -1),
            next_observations,
            dones[:, None],
            rewards[:, None],
        )
        theirs.replay_buffer.sample = lambda *_, samples=samples, **__: samples
        seed_globals(update)
        theirs.train(gradient_steps=1, batch_size=SIZE)
        seed_globals(update)
        batch = ReplayBatch(observations, actions, rewards, next_observations, GAMMA * (1 - dones))
        assert_same_losses(ours.update(batch).metrics, theirs, names)
        after_update()
        assert_same_weights(pairs)
    assert_all_moved(pairs, before)


def critic_pairs(ours, theirs):
    return [
        (ours.critic.network, stacked(theirs.critic)),
        (ours.critic.target, stacked(theirs.critic_target)),
    ]


WEIGHTS = {"ent_coef": 0.05, "vf_coef": 0.7}
SHARED_LOSSES = {"value_loss": "value_loss", "entropy_loss": "entropy_loss"}
ACTOR_CRITIC_LOSSES = {"critic_loss": "critic_loss", "actor_loss": "actor_loss"}


@pytest.mark.filterwarnings("ignore:You have specified a mini-batch size")
@pytest.mark.parametrize("actions", [DISCRETE, CONTINUOUS], ids=["discrete", "continuous"])
def test_ppo(actions):
    # Minibatches of 10, 10 and 4.
    ours = make_ours(PPO, actions, update_epochs=2, minibatch_size=10, clip_coef=0.05, **WEIGHTS)
    theirs = make_theirs(
        sb3.PPO, actions, n_steps=SIZE, n_epochs=2, batch_size=10, clip_range=0.05, **WEIGHTS
    )
    names = {"policy_loss": "policy_gradient_loss", "clip_fraction": "clip_fraction"}
    compare_on_rollouts(ours, theirs, names | SHARED_LOSSES)


@pytest.mark.parametrize("actions", [DISCRETE, CONTINUOUS], ids=["discrete", "continuous"])
def test_a2c(actions):
    ours = make_ours(A2C, actions, **WEIGHTS)
    theirs = make_theirs(sb3.A2C, actions, n_steps=SIZE, **WEIGHTS)
    compare_on_rollouts(ours, theirs, {"policy_loss": "policy_loss"} | SHARED_LOSSES)


@pytest.mark.parametrize("limit", [10.0, 0.1])
def test_dqn(limit):
    settings = {"max_grad_norm": limit, "target_update_interval": 2, "tau": 0.5}
    ours = make_ours(DQN, DISCRETE, **settings)
    theirs = make_theirs(sb3.DQN, DISCRETE, buffer_size=1, **settings)

    def pairs():
        return [(ours.network, dense(theirs.q_net)), (ours.target, dense(theirs.q_net_target))]

    def step_env():
        theirs._on_step()
        ours.advance(ours.env_steps + 1, 0.0)

    compare_on_replay(ours, theirs, pairs, {"loss": "loss"}, step_env)


def gaussian(actor):
    heads = zip(dense(actor.mu), dense(actor.log_std), strict=True)
    return [*dense(actor.latent_pi), *(torch.cat(head, dim=-1) for head in heads)]


@pytest.mark.parametrize("alpha", [0.3, "auto"])
def test_sac(alpha):
    ours = make_ours(SAC, CONTINUOUS, alpha=alpha, tau=0.1)
    theirs = make_theirs(sb3.SAC, CONTINUOUS, buffer_size=1, ent_coef=alpha, tau=0.1)

    def pairs():
        return [(ours.actor.network, gaussian(theirs.actor)), *critic_pairs(ours, theirs)]

    compare_on_replay(ours, theirs, pairs, ACTOR_CRITIC_LOSSES | {"alpha": "ent_coef"})
    if alpha == "auto":
        assert ours.log_alpha.item() == pytest.approx(theirs.log_ent_coef.item(), abs=1e-6)


def test_tqc():
    ours = make_ours(TQC, CONTINUOUS, tau=0.1, dropped_quantiles=3)
    theirs = make_theirs(
        sb3_contrib.TQC, CONTINUOUS, buffer_size=1, tau=0.1, top_quantiles_to_drop_per_net=3
    )

    def pairs():
        return [(ours.actor.network, gaussian(theirs.actor)), *critic_pairs(ours, theirs)]

    compare_on_replay(ours, theirs, pairs, ACTOR_CRITIC_LOSSES | {"alpha": "ent_coef"})


class NextNoiseFirst(GlobalNoise):
    """Their CrossQ draws for the next actions first, and SAC's order is the other way round."""

    def __init__(self, algorithm):
        self.algorithm, self.held = algorithm, []

    def normal(self, *shape):
        self.held = self.held or [
            torch.randn(shape) for _ in range(1 + self.algorithm.is_actor_due())
        ]
        return self.held.pop()


def test_crossq():
    ours = make_ours(CrossQ, CONTINUOUS, critic_hidden_sizes=HIDDEN, policy_delay=2)
    ours.update_noise = NextNoiseFirst(ours)
    theirs = make_theirs(sb3_contrib.CrossQ, CONTINUOUS, buffer_size=1, policy_delay=2)
    # A bias before a norm can have no gradient, and with a tiny eps Adam would follow its rounding.
    ours.actor_optimizer.eps = ours.critic_optimizer.eps = 1e-3
    for network in (theirs.actor, theirs.critic):
        network.optimizer.param_groups[0]["eps"] = 1e-3

    def norms(network, *names):
        layers = [layer for layer in network.modules() if hasattr(layer, "ra_mean")]
        return [getattr(layer, name) for layer in layers for name in names]

    def of_critics(*names):
        each = (norms(network, *names) for network in theirs.critic.q_networks)
        return [torch.stack(group) for group in zip(*each, strict=True)]

    def pairs():
        return [
            (ours.actor, [*norms(theirs.actor, "scale", "bias"), *gaussian(theirs.actor)]),
            (ours.critic, [*of_critics("scale", "bias"), *stacked(theirs.critic)]),
        ]

    compare_on_replay(ours, theirs, pairs, ACTOR_CRITIC_LOSSES | {"alpha": "ent_coef"})
    statistics = [buffer for buffer in ours.critic.buffers() if buffer.ndim]
    torch.testing.assert_close(flat(statistics), flat(of_critics("ra_mean", "ra_var")))


@pytest.mark.parametrize(("delay", "noise"), [(2, 0.2), (3, 1.0)])
def test_td3(delay, noise):
    settings = {"policy_delay": delay, "target_policy_noise": noise, "tau": 0.1}
    ours = make_ours(TD3, CONTINUOUS, **settings)
    compare_deterministic_actors(ours, make_theirs(sb3.TD3, CONTINUOUS, buffer_size=1, **settings))


def test_ddpg():
    theirs = make_theirs(sb3.DDPG, CONTINUOUS, buffer_size=1, tau=0.1)
    compare_deterministic_actors(make_ours(DDPG, CONTINUOUS, tau=0.1), theirs)


def compare_deterministic_actors(ours, theirs):
    def pairs():
        return [
            (ours.actor.network, dense(theirs.actor)),
            (ours.actor.target, dense(theirs.actor_target)),
            *critic_pairs(ours, theirs),
        ]

    compare_on_replay(ours, theirs, pairs, ACTOR_CRITIC_LOSSES)
