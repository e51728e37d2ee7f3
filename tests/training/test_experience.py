"""What the envs are given, and what of their steps reaches an update."""

import numpy as np
import pytest
import torch

from tests.quick import named
from tests.tiny_envs import ALGORITHMS
from tests.training.watching import clock_agent, joined, make_constant, series, watch

FROZEN = {"learning_rate": 0.0, "gamma": 0.99}
TARGETS = [("truncated", 1 + 0.99 * 10), ("terminated", 1), ("both", 1)]


@pytest.mark.parametrize(("ending", "target"), TARGETS)
@pytest.mark.parametrize("algo", ["dqn", "sac", "td3"])
def test_replay_targets_bootstrap_at_a_time_limit_only(algo, ending, target, tmp_path):
    settings = FROZEN | ({"alpha": 0.0} if algo == "sac" else {})
    agent = clock_agent(algo, tmp_path, {"length": 1, "ending": ending}, settings)
    values = agent.algorithm if algo == "dqn" else agent.algorithm.critic
    for network in (values.network, values.target):
        make_constant(network, 10.0)
    metrics = agent.learn().metrics
    assert metrics["target_mean" if algo == "dqn" else "target_q_mean"] == pytest.approx(target)


@pytest.mark.parametrize(("ending", "discount"), [("truncated", 0.5), ("terminated", 0)])
@pytest.mark.parametrize("algo", named(["rainbow", "sac", "ddpg"], quick=["rainbow", "sac"]))
def test_n_step_returns_reach_the_update(algo, ending, discount, tmp_path):
    settings = {"n_step": 2, "gamma": 0.5, "learning_starts": 80, "train_frequency": 12}
    batch = joined(watch(clock_agent(algo, tmp_path, {"ending": ending}, settings)).batches)
    columns = batch.observations[:, 0], batch.rewards, batch.next_observations[:, 0]
    seen = set(map(tuple, torch.stack([*columns, batch.discounts], dim=1).tolist()))
    assert seen == {(0, 1.5, 2, 0.25), (1, 1.5, 3, discount / 2), (2, 1, 3, discount)}


def test_large_errors_are_replayed_more_and_weigh_less_as_the_run_goes_on(tmp_path):
    settings = FROZEN | {"prioritized": True, "priority_exponent": 1.0, "batch_size": 500}
    agent = clock_agent("dqn", tmp_path, {}, settings | {"gamma": 0.5, "train_frequency": 4})
    for network in (agent.algorithm.network, agent.algorithm.target):
        make_constant(network, 10.0)
    batch = watch(agent).batches[-1]
    # A third of the steps are terminal, with an error of 9 against the others' 4.
    terminal = batch.discounts == 0
    assert terminal.float().mean().item() == pytest.approx(9 / 17, abs=0.03)
    beta = 0.4 + 0.6 * 156 / 160
    assert batch.weights[terminal].tolist() == pytest.approx([(4 / 9) ** beta] * terminal.sum())


def test_ou_noise_starts_again_with_each_episode(tmp_path):
    settings = FROZEN | {"noise_type": "ou", "ou_theta": 0.0, "ou_dt": 1.0, "learning_starts": 0}
    settings |= {"exploration_noise": 0.05, "train_frequency": 10_000}
    agent = clock_agent("td3", tmp_path, {}, settings, total_timesteps=3000)
    make_constant(agent.algorithm.actor.network, 0.0)
    actions = np.array([env.actions for env in watch(agent).envs]).reshape(-1, 3)
    assert actions.var(0) / 0.05**2 == pytest.approx([1, 2, 3], rel=0.15)  # a random walk's


@pytest.mark.parametrize(("ending", "target"), TARGETS)
@pytest.mark.parametrize("algo", ["ppo", "a2c"])
def test_rollout_returns_bootstrap_from_the_final_observation(algo, ending, target, tmp_path):
    settings = FROZEN | {"hidden_sizes": [], "gae_lambda": 1.0, "num_steps": 5}
    agent = clock_agent(algo, tmp_path, {"length": 2, "ending": ending}, settings)
    weight, bias = agent.algorithm.model.critic.parameters()
    weight.detach().copy_(torch.tensor([[5.0], [0.0]]))  # 0 after a reset, 10 at the end
    bias.detach().zero_()
    first, second, *_ = (batch.returns.view(5, 4).T.tolist() for batch in watch(agent).batches)
    episode = [1 + 0.99 * target, target]
    assert first == [pytest.approx([*episode, *episode, 1 + 0.99 * 5])] * 4
    assert second == [pytest.approx([target, *episode, *episode])] * 4


@pytest.mark.parametrize("algo", named(ALGORITHMS, quick=["ppo", "dqn"]))
def test_every_episode_has_its_own_row(algo, tmp_path):
    seen = watch(clock_agent(algo, tmp_path, total_timesteps=96))
    expected = [(step, 3) for step in range(12, 97, 12) for _ in range(4)]
    assert series(seen.rows, "episode_return") == expected
    assert series(seen.rows, "episode_length") == expected
    assert [len(env.actions) for env in seen.envs] == [24] * 4


@pytest.mark.parametrize("ending", ["terminated", "truncated"])
@pytest.mark.parametrize("algo", ["dqn", "td3"])
def test_no_replayed_transition_crosses_a_reset(algo, ending, tmp_path):
    agent = clock_agent(algo, tmp_path, {"ending": ending}, {"buffer_capacity": 50, "gamma": 0.5})
    batch = joined(watch(agent).batches)
    (time, episode), (next_time, next_episode) = batch.observations.T, batch.next_observations.T
    assert set(time.tolist()) == {0, 1, 2}
    assert torch.equal(next_time, time + 1)
    assert torch.equal(next_episode, episode)
    assert (batch.rewards == 1).all()
    assert torch.equal(batch.discounts, 0.5 * ((time < 2) | (ending == "truncated")))


def test_replay_keeps_each_action_of_a_tensor_that_is_written_again(tmp_path):
    settings = {"learning_starts": 0, "train_frequency": 12, "batch_size": 100}
    agent = clock_agent("dqn", tmp_path, {}, settings, total_timesteps=24)
    held = torch.zeros(4, dtype=torch.int64)
    agent.algorithm.explore = lambda observations: held.copy_(observations[:, 0] % 2)
    batch = joined(watch(agent).batches)
    assert torch.equal(batch.actions, batch.observations[:, 0].long() % 2)


def test_replay_keeps_actions_in_the_dtype_that_networks_take(tmp_path):
    settings = {"learning_starts": 0}
    agent = clock_agent("td3", tmp_path, {}, settings, total_timesteps=8)
    agent.algorithm.explore = lambda observations: torch.from_numpy(np.full((4, 1), 0.5))
    assert joined(watch(agent).batches).actions.dtype == torch.float32


def test_rollouts_hold_each_step_once_and_no_final_observation(tmp_path):
    seen = watch(clock_agent("ppo", tmp_path))
    batch = joined(seen.batches)
    for index, env in enumerate(seen.envs):
        expected = [[step % 3, env.draws[step // 3]] for step in range(40)]
        assert batch.observations[index::4].tolist() == expected
        assert batch.actions[index::4].tolist() == env.actions
    assert len(seen.envs) == 4


def test_ppo_keeps_the_sample_and_the_env_gets_it_clipped(tmp_path):
    settings = {"log_std_init": -4.0, "update_epochs": 1, "minibatch_size": 32}
    agent = clock_agent("ppo", tmp_path, {"low": [-1], "high": [1]}, settings, total_timesteps=32)
    make_constant(agent.algorithm.model.actor, 1.7)
    seen = watch(agent)
    assert np.ravel([env.actions for env in seen.envs]).tolist() == [1.0] * 32
    assert seen.batches[0].actions.flatten().tolist() == pytest.approx([1.7] * 32, abs=0.1)
    assert seen.updates[0]["approx_kl"].item() == pytest.approx(0, abs=1e-7)
    assert seen.updates[0]["clip_fraction"] == 0


@pytest.mark.parametrize("algo", ["sac", "td3"])
def test_warm_up_noise_and_replay_use_one_unit(algo, tmp_path):
    env = {"length": 1, "low": [0, -5], "high": [1, 10]}
    settings = {"learning_starts": 120, "batch_size": 1000}
    seen = watch(clock_agent(algo, tmp_path, env, settings))
    warm_up = np.concatenate([env.actions[:30] for env in seen.envs])
    assert (warm_up.min(0) - [0, -5]) / [1, 15] == pytest.approx([0.03, 0.03], abs=0.03)
    assert ([1, 10] - warm_up.max(0)) / [1, 15] == pytest.approx([0.03, 0.03], abs=0.03)

    given = {
        draw: action
        for env in seen.envs
        for draw, action in zip(env.draws, env.actions, strict=False)
    }
    batch = joined(seen.batches)
    draws = batch.observations[:, 1].tolist()
    assert len(set(draws)) > 150  # so those after the warm-up are among them
    stretched = [0.5, 2.5] + batch.actions.numpy() * [0.5, 7.5]
    np.testing.assert_allclose(stretched, [given[draw] for draw in draws], atol=1e-5)


def test_replayed_observations_are_normalised_by_the_latest_statistics(tmp_path):
    settings = {"normalize_observations": True}
    seen = watch(clock_agent("dqn", tmp_path, (), settings, total_timesteps=96))
    # The times 0, 1 and 2 have the mean 1 and the variance 2/3.
    expected = (np.arange(4) - 1) / (2 / 3) ** 0.5
    last = seen.batches[-1]
    assert last.observations[:, 0].unique().numpy() == pytest.approx(expected[:3], abs=1e-3)
    assert last.next_observations[:, 0].unique().numpy() == pytest.approx(expected[1:], abs=1e-3)


def test_scaled_rewards_reach_the_update_and_raw_ones_the_log(tmp_path):
    settings = {"normalize_rewards": True, "gamma": 0.5, "gae_lambda": 1.0}
    seen = watch(clock_agent("a2c", tmp_path, {"length": 2}, settings))
    # Discounted returns of 1 and 1.5 deviate by 0.25, so each reward becomes 4.
    assert seen.batches[-1].returns.view(8, 4)[:, 0].tolist() == pytest.approx([6, 4] * 4, rel=1e-3)
    assert {value for _, value in series(seen.rows, "episode_return")} == {2}
