"""Relabelled steps are what the env would have given, or the run is refused."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

from rl_runner import InputError, RunError, TrainConfig, load_config, train
from rl_runner.api.agent import Agent
from rl_runner.data.goal_rules import GoalRules
from rl_runner.envs.groups.goals import Judge
from tests.algorithms.demanding_runs import require_exact_resumes
from tests.data import goal_envs
from tests.experiment.interruptions import train_until
from tests.training.watching import joined, watch

pytestmark = pytest.mark.usefixtures("workdir")


def config(name="Corridor", **env):
    settings = {"learning_starts": 160, "batch_size": 64, "train_frequency": 8, "gamma": 0.5}
    return TrainConfig(
        algo="dqn",
        preset="paper",  # under which batches hold the env's own numbers
        algo_kwargs={"her": "future", "hidden_sizes": [8], **settings},
        env_id=f"{goal_envs.__name__}:{name}",
        env_kwargs=env,
        num_envs=2,
        total_timesteps=200,
        eval_interval=0,
        eval_episodes=1,
    )


def learned_from(config):
    """The place after each step, its goal, its reward, and whether it ends its episode."""
    batch = joined(watch(Agent(config)).batches)
    return *batch.next_observations.T, batch.rewards, batch.discounts == 0


@pytest.mark.parametrize(
    ("name", "far"), [("Corridor", 2), ("Corridor", 50), ("Dense", 2), ("Silent", 2)]
)
def test_a_goal_that_ends_real_episodes_ends_relabelled_ones(name, far):
    places, goals, rewards, ends = learned_from(config(name, far=far))
    assert ends.equal(places == goals)
    assert set(rewards[ends].tolist()) == {1}


@pytest.mark.parametrize(("name", "far"), [("Corridor", 2), ("Dense", 2), ("Dense", 50)])
def test_a_goal_that_ends_no_real_episode_ends_no_relabelled_one(name, far):
    places, goals, _, ends = learned_from(config(name, far=far, ends=False))
    assert (places == goals).any()
    assert not ends.any()


def test_a_fall_still_ends_and_keeps_its_penalty():
    places, goals, rewards, ends = learned_from(config(pit=-2))
    assert (places == -2).any()
    assert ends.equal((places == goals) | (places == -2))
    assert rewards.equal(1.0 * (places == goals) - 5 * (places == -2))


def test_rounding_on_a_threshold_raises_no_alarm():
    assert train(config("OnTheLine", far=3, stride=0.1, ends=False)).metrics["global_step"] == 200


def test_a_reward_that_needs_the_info_is_refused_before_training():
    with pytest.raises(InputError, match=r"reward -1, and compute_reward gives 0.*empty info"):
        Agent(config("Charging", far=50))


def test_so_is_one_in_a_tiny_unit():
    with pytest.raises(InputError, match=r"reward -1e-09, and compute_reward gives 0"):
        Agent(config("ChargingLittle", far=50))


def test_so_is_a_compute_terminated_that_step_does_not_follow():
    with pytest.raises(InputError, match="ends its episode, which went on"):
        Agent(config("Judging", ends=False))


def test_a_run_that_began_before_the_check_resumes_with_a_warning(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(GoalRules, "_check", lambda rules, _: vars(rules).update(is_strict=False))
        train_until(old := replace(config("Charging"), run_dir="run"), 20)
    with pytest.warns(UserWarning, match="relabelled rewards are not the env's"):
        assert train(old).metrics["global_step"] == 200


def test_a_bonus_that_shows_only_at_the_goal_stops_the_run():
    with pytest.raises(RunError, match=r"at step \d+: .*reward 10, and compute_reward gives 1"):
        train(config(bonus=9))


@pytest.mark.parametrize(
    ("name", "workers"),
    [
        ("Restless", 0),
        pytest.param("Restless", 1, marks=pytest.mark.slow),
        pytest.param("restless_processes", 0, marks=pytest.mark.slow),
    ],
)
def test_judging_moves_no_goal_of_a_training_env(name, workers):
    _, goals, _, _ = learned_from(replace(config(name, far=9), env_workers=workers))
    assert goals.max() == 9


def test_an_env_that_judging_changes_is_refused_if_it_is_the_only_one():
    with pytest.raises(InputError, match="changes <Restless>, and no second one"):
        Agent(replace(config(), num_envs=1, env_id="<env>"), env=goal_envs.Restless(9))


def test_a_method_that_stops_being_right_for_batches_is_asked_a_row_at_a_time():
    class Clipping:
        def compute_reward(self, achieved, desired, info):
            gaps = (achieved - desired)[..., 0]
            return gaps if gaps.max() < 99 else gaps * 0

    judge, places = Judge(Clipping()), np.arange(8.0)[:, None]
    assert judge("compute_reward", places, 0 * places).tolist() == list(range(8))
    assert judge("compute_reward", 20 * places, 0 * places).tolist()[:6] == [0, 20, 40, 60, 80, 0]


@pytest.mark.slow
def test_what_real_steps_have_shown_is_resumed():
    run = config("Dense")
    require_exact_resumes(replace(run, algo_kwargs=run.algo_kwargs | {"learning_starts": 20}))


@pytest.mark.slow
def test_values_stay_below_the_goals_reward():
    words = f"algo=dqn env=bit_flipping env.id={goal_envs.__name__}:PayingBits env.bits=10"
    config = load_config(*words.split(), "preset=dqn_bit_flipping", "total_timesteps=10000")
    seen = watch(Agent(replace(config, compile=False, eval_interval=0, eval_episodes=40)))
    assert 0.5 < float(seen.updates[-1]["target_mean"]) < 1.1
    assert seen.result.metrics["eval_return_mean"] >= 0.9


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*out of date")
def test_ant_maze_v3_keeps_its_goal_through_an_episode():
    line = "algo=sac env.id=gymnasium_robotics:AntMaze_UMaze-v3 algo.her=future algo.her_goals=1"
    sizes = "algo.hidden_sizes=[8] algo.batch_size=32 algo.learning_starts=10 total_timesteps=40"
    config = load_config(*f"{line} {sizes} num_envs=1 eval_episodes=1 eval_max_steps=2".split())
    goals = []

    def make():
        env = gym.make(config.env_id)
        return gym.wrappers.TransformReward(env, lambda r: goals.append(env.unwrapped.goal) or r)

    agent = Agent(replace(config, eval_interval=0), env=make)
    goals.clear()
    agent.learn()
    assert len(np.unique(goals[:40], axis=0)) == 1
