"""ALE's own vector env reports the points of whole games."""

import ale_py
import gymnasium as gym
import numpy as np
import pytest

from rl_runner import InputError, TrainConfig, load_config
from rl_runner.api.agent import Agent
from rl_runner.envs.groups.choosing import opened_batch
from rl_runner.envs.making.factory import recipe_for
from rl_runner.envs.making.scenario import scenario_for

gym.register_envs(ale_py)

GAME, FIRE = "ALE/SpaceInvaders-v5", np.ones(1, np.int64)


def one_game(phase, *words):
    """The rewards, the ends for learning and the report of a game in which it only fires."""
    config = load_config("algo=ppo", f"env.id={GAME}", "vectorized=true", "num_envs=1", *words)
    with opened_batch(recipe_for(scenario_for(config, phase))) as envs:
        envs.reset([0])
        steps = [envs.step(FIRE)]
        while not steps[-1].episodes:
            steps.append(envs.step(FIRE))
    return [s.rewards[0] for s in steps], sum(s.terminated[0] for s in steps), steps[-1].episodes


@pytest.fixture(scope="module")
def points():
    env, rewards, is_over = gym.make_vec(GAME, reward_clipping=False), [], False
    env.reset(seed=0)
    while not is_over:
        _, (reward,), (is_over,), _, _ = env.step(FIRE)
        rewards.append(reward)
    assert max(rewards) > 1
    return rewards


@pytest.mark.slow
@pytest.mark.parametrize(
    ("phase", "word", "is_clipped", "ends"),
    [
        ("training", "env.episodic_life=true", True, 3),
        pytest.param("evaluation", "env.episodic_life=true", False, 1, marks=pytest.mark.slow),
        pytest.param("training", "seed=0", True, 1, marks=pytest.mark.slow),
        pytest.param("training", "env.life_loss_info=true", True, 3, marks=pytest.mark.slow),
        pytest.param("training", "env.reward_clipping=false", False, 1, marks=pytest.mark.slow),
    ],
)
def test_clipping_and_lost_lives_change_only_what_is_learned(points, phase, word, is_clipped, ends):
    report = {"episode_return": sum(points), "episode_length": len(points)}
    rewards = np.sign(points).tolist() if is_clipped else points
    assert one_game(phase, word) == (rewards, ends, [report])


@pytest.mark.slow
def test_a_run_reports_points(cli):
    line = f"algo=a2c env.id={GAME} vectorized=true env.episodic_life=true num_envs=2"
    sizes = "env.img_height=36 env.img_width=36 algo.num_steps=64 total_timesteps=2000"
    run = cli.train(f"{line} {sizes} eval_deterministic=false eval_max_steps=9999")
    scores = [*run.values("episode_return"), *run.values("eval_return_mean")]
    assert len(scores) > 1
    assert all(score >= 20 and score % 5 == 0 for score in scores), scores


def made_by_the_user(num_envs, wrapped=False) -> gym.vector.VectorEnv:
    env = gym.make_vec(GAME, num_envs)
    return gym.vector.VectorWrapper(env) if wrapped else env


@pytest.mark.slow
def test_so_it_is_with_one_that_the_users_code_makes(points):
    _, _, (report,) = one_game("training", f"env.id={__name__}:made_by_the_user")
    assert report["episode_return"] == sum(points)


@pytest.mark.slow
def test_which_is_refused_if_it_clips_below_the_users_wrappers():
    with pytest.raises(InputError, match=r"hides the game's points.*reward_clipping=False"):
        Agent(TrainConfig(algo="a2c", num_envs=1), env=made_by_the_user(1, wrapped=True))
