"""When things happen: updates, target syncs, schedules and rows."""

import pytest
import torch

from rl_runner import Callback
from tests.quick import named
from tests.training.watching import series, short_agent, watch, weights


@pytest.mark.parametrize("num_envs", named([1, 3, 4, 12], quick=[3, 12]))
@pytest.mark.parametrize(("frequency", "per_round"), [(1, 1), (10, 3)])
def test_gradient_steps_follow_env_steps_over_all_envs(num_envs, frequency, per_round, tmp_path):
    settings = {"learning_starts": 50, "train_frequency": frequency, "gradient_steps": per_round}
    seen = watch(
        short_agent("dqn", tmp_path, None, settings, num_envs=num_envs, total_timesteps=120)
    )
    expected = (120 - 50) // frequency * per_round
    assert len(seen.batches) == seen.result.metrics["total_gradient_steps"] == expected
    assert {len(batch.rewards) for batch in seen.batches} == {64}


@pytest.mark.parametrize(
    ("algo", "settings", "per_rollout"),
    [("a2c", {}, 1), ("ppo", {"update_epochs": 3, "minibatch_size": 10}, 3 * 4)],
)
def test_on_policy_runs_finish_their_last_rollout(algo, settings, per_rollout, tmp_path):
    metrics = short_agent(algo, tmp_path, None, settings, total_timesteps=100).learn().metrics
    assert (metrics["global_step"], metrics["total_gradient_steps"]) == (128, 4 * per_rollout)


@pytest.mark.parametrize("algo", ["dqn", "noisy_dqn"])
def test_the_target_syncs_by_env_steps(algo, tmp_path):
    settings = {"target_update_interval": 501, "train_frequency": 10, "tau": 1.0}
    agent = short_agent(algo, tmp_path, None, settings, total_timesteps=1600)
    algorithm, synced_at = agent.algorithm, []

    class Syncs(Callback):
        target = weights(algorithm.target)

        def on_collect_end(self, progress, result):
            if not torch.equal(self.target, target := weights(algorithm.target)):
                assert torch.equal(target, weights(algorithm.network))
                self.target = target
                synced_at.append(progress.global_step)

    agent.learn([Syncs()])
    # 501, 1002 and 1503, as seen at the next round of updates.
    assert synced_at == [512, 1012, 1512]


def test_policy_delay_counts_gradient_steps_and_logs_no_made_up_actor_loss(tmp_path):
    settings = {"policy_delay": 3, "train_frequency": 10, "gradient_steps": 2}
    seen = watch(short_agent("td3", tmp_path, None, settings, log_interval=1))
    assert ["actor_loss" in update for update in seen.updates] == [False, False, True] * 8
    computed = [update["actor_loss"].item() for update in seen.updates[2::3]]
    assert [loss for _, loss in series(seen.rows, "actor_loss")] == computed
    assert len(series(seen.rows, "critic_loss")) == 12


def test_intervals_fire_on_crossing_and_once_more_at_the_end(tmp_path):
    rows = watch(short_agent("dqn", tmp_path, log_interval=50, eval_interval=70)).rows
    assert [step for step, _ in series(rows, "total_gradient_steps")] == [52, 100, 152, 160]
    assert [step for step, _ in series(rows, "eval_return_mean")] == [72, 140, 160]


@pytest.mark.parametrize(
    ("interval", "steps"), [(0, [160]), (80, [80, 160]), (None, list(range(16, 161, 16)))]
)
def test_there_is_one_last_evaluation(interval, steps, tmp_path):
    rows = watch(short_agent("a2c", tmp_path, eval_interval=interval)).rows
    assert [step for step, _ in series(rows, "eval_return_mean")] == steps


def test_ppo_schedules_fall_from_their_full_value_and_never_reach_zero(tmp_path):
    settings = {"learning_rate": 0.01, "learning_rate_schedule": "linear"}
    settings |= {"clip_coef": 0.3, "clip_coef_schedule": "linear"}
    rows = watch(short_agent("ppo", tmp_path, None, settings, log_interval=32)).rows
    for name in ("learning_rate", "clip_coef"):
        shares = [value / settings[name] for _, value in series(rows, name)]
        assert shares == pytest.approx([1, 0.8, 0.6, 0.4, 0.2])


def test_dqn_schedules_follow_the_share_of_the_run(tmp_path):
    settings = {"learning_rate": 0.01, "learning_rate_schedule": "linear"}
    settings |= {"epsilon_start": 0.9, "epsilon_end": 0.1, "exploration_fraction": 0.5}
    agent = short_agent("dqn", tmp_path, None, settings, total_timesteps=800, log_interval=200)
    rows = watch(agent).rows
    # To within one step of the envs, which is 0.005 of the run.
    epsilons = [value for _, value in series(rows, "epsilon")]
    assert epsilons == pytest.approx([0.5, 0.1, 0.1, 0.1], abs=0.009)
    shares = [value / 0.01 for _, value in series(rows, "learning_rate")]
    assert shares == pytest.approx([0.75, 0.5, 0.25, 0], abs=0.006)


@pytest.mark.parametrize(
    "algo", named(["ppo", "a2c", "dqn", "sac", "td3"], quick=["ppo", "dqn", "sac"])
)
def test_the_schedule_reaches_the_optimiser(algo, tmp_path):
    finals = []
    for schedule in ("constant", "linear"):
        agent = short_agent(algo, tmp_path, None, {"learning_rate_schedule": schedule})
        agent.learn()
        finals.append(weights(agent.algorithm.policy))
    assert not torch.equal(*finals)
