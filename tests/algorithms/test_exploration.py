"""The noise that algorithms act and learn with."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from stable_baselines3.common.noise import OrnsteinUhlenbeckActionNoise

from rl_runner.algorithms import DDPG, DQN, PPO, SAC, TD3, NoisyDQN, ReplayBatch
from rl_runner.core.randomness import Stream
from rl_runner.models import MLPNoisyQNetwork

OBSERVATIONS = Box(-1, 1, (3,))
SAME = torch.full((4000, 3), 0.5)


def test_dqn_takes_a_uniform_action_with_probability_epsilon():
    dqn = DQN(OBSERVATIONS, Discrete(4), epsilon_start=0.4)
    expected = [0.1] * 4
    expected[dqn.network.act(SAME[:1]).item()] = 0.7
    shares = dqn.explore(SAME).bincount() / len(SAME)
    assert shares.tolist() == pytest.approx(expected, abs=0.025)


@pytest.mark.parametrize(("fraction", "progress", "epsilon"), [(0.5, 0.25, 0.55), (0, 0, 0.1)])
def test_epsilon_falls_over_its_share_of_the_run(fraction, progress, epsilon):
    dqn = DQN(OBSERVATIONS, Discrete(4), epsilon_end=0.1, exploration_fraction=fraction)
    dqn.advance(1, progress)
    assert dqn.scheduled_values()["epsilon"] == pytest.approx(epsilon)


def test_noisy_dqn_draws_fresh_noise_for_each_action_and_each_network(monkeypatch):
    noisy = NoisyDQN(OBSERVATIONS, Discrete(4))
    calls, forward = [], MLPNoisyQNetwork.forward

    def recording(network, observations, noise=None):
        calls.append((network, tuple(noise.tolist())))
        return forward(network, observations, noise)

    monkeypatch.setattr(MLPNoisyQNetwork, "forward", recording)
    rows, ones = SAME[:8], torch.ones(8)
    for _ in range(2):
        noisy.explore(rows)
        noisy.update(ReplayBatch(rows, ones.long(), ones, rows, ones))
    networks, noises = zip(*calls, strict=True)
    assert (networks.count(noisy.network), networks.count(noisy.target)) == (4, 2)
    assert len(set(noises)) == 6


@pytest.mark.parametrize(("sigma", "distinct_actions"), [(2.0, 4), (0.0, 1)])
def test_noisy_dqn_explores_by_weight_noise_alone(sigma, distinct_actions):
    noisy = NoisyDQN(OBSERVATIONS, Discrete(4), sigma_init=sigma)
    assert len({noisy.explore(SAME[:1]).item() for _ in range(100)}) == distinct_actions


def test_td3_noise_is_in_the_unit_of_minus_one_to_one():
    actions = Box(-50, 50, (2,))
    td3 = TD3(OBSERVATIONS, actions, hidden_sizes=[8], exploration_noise=0.1)
    noise = td3.explore(SAME) - td3.actor.act(SAME)
    assert noise.std(0).tolist() == pytest.approx([0.1, 0.1], rel=0.05)
    assert noise.mean(0).tolist() == pytest.approx([0, 0], abs=0.01)
    wild = TD3(OBSERVATIONS, actions, hidden_sizes=[8], exploration_noise=5.0).explore(SAME)
    assert (wild.min(), wild.max()) == (-1, 1)


@pytest.mark.parametrize("algorithm", [TD3, DDPG])
def test_ou_noise_is_that_of_stable_baselines_for_each_env_and_episode(algorithm, monkeypatch):
    settings = {"noise_type": "ou", "exploration_noise": 0.1, "ou_theta": 0.8, "ou_dt": 0.25}
    ours, rows = algorithm(OBSERVATIONS, Box(-9, 9, (2,)), hidden_sizes=[8], **settings), SAME[:3]
    theirs = [OrnsteinUhlenbeckActionNoise(np.zeros(2), np.full(2, 0.1), 0.8, 0.25) for _ in rows]
    stream = Stream(0, "exploration")
    monkeypatch.setattr(np.random, "normal", lambda size: stream.normal(*size).numpy())
    for step in range(12):
        if step % 5 == 0:
            ours.end_episodes(np.arange(3) == step % 3)
            theirs[step % 3].reset()
        noise = ours.explore(rows) - ours.actor.act(rows).detach()
        np.testing.assert_allclose(noise, [process() for process in theirs], atol=1e-6)


def test_sac_acts_from_the_distribution_that_it_learns():
    sac = SAC(OBSERVATIONS, Box(-50, 50, (2,)), hidden_sizes=[8])
    mean, log_std = sac.actor.network(SAME[:1])[0].chunk(2)
    noise = (sac.explore(SAME).atanh() - mean) / log_std.exp()
    assert noise.mean(0).tolist() == pytest.approx([0, 0], abs=0.07)
    assert noise.std(0).tolist() == pytest.approx([1, 1], rel=0.05)


def test_ppo_starts_at_log_std_init():
    ppo = PPO(OBSERVATIONS, Box(-50, 50, (2,)), log_std_init=-1.0)
    assert ppo.explore(SAME).actions.std(0).log().tolist() == pytest.approx([-1, -1], abs=0.05)
