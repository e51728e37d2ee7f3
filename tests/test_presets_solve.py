"""A typical run of a preset solves its task. tests/benchmarks/presets.py counts the exceptions."""

from statistics import mean, median

import pytest

from rl_runner import load, load_config, train
from tests.benchmarks import several_agents

CASES = [
    *((algo, "cartpole", 475) for algo in ("ppo", "a2c", "dqn")),
    *((algo, "pendulum", -180) for algo in ("sac", "td3", "tqc", "crossq", "droq")),
]
DISCRETE = ["ppo", "a2c", "dqn", "noisy_dqn", "rainbow"]
PUBLISHED_STEPS = [
    *zip(DISCRETE, ["cartpole"] * 5, [1e5, 5e5, 5e4, 5e4, 5e4], strict=True),
    *zip(DISCRETE, ["acrobot"] * 5, [1e6, 5e5, 1e5, 1e5, 1e5], strict=True),
    *((algo, "mountain_car", 120_000) for algo in ("dqn", "noisy_dqn", "rainbow")),
    *((algo, "pendulum", 20_000) for algo in ("sac", "td3", "ddpg")),
    ("ppo", "pendulum", 100_000),
    ("a2c", "pendulum", 1_000_000),
    ("td3", "mountain_car_continuous", 300_000),
    ("ppo", "lunar_lander", 1_000_000),
    ("sac", "lunar_lander_continuous", 500_000),
    *((algo, "inverted_pendulum", 50_000) for algo in ("td3", "sac")),
]
# Algorithm, env, goal, and the steps that the published result took.
GOALS = [
    *zip(DISCRETE, ["cartpole"] * 5, [475] * 5, [1e5, 5e5, 5e4, 5e4, 5e4], strict=True),
    *zip(DISCRETE, ["acrobot"] * 5, [-90] * 5, [1e6, 5e5, 1e5, 1e5, 1e5], strict=True),
    *((algo, "mountain_car", -120, 120_000) for algo in ("dqn", "rainbow")),
    *((algo, "pendulum", -180, 20_000) for algo in ("sac", "td3", "ddpg")),
    ("ppo", "pendulum", -200, 100_000),
    ("td3", "mountain_car_continuous", 90, 300_000),
    ("ppo", "lunar_lander", 200, 1_000_000),
    ("sac", "lunar_lander_continuous", 200, 500_000),
    *((algo, "inverted_pendulum", 950, 50_000) for algo in ("td3", "sac")),
]


@pytest.mark.parametrize(("algo", "env", "budget"), PUBLISHED_STEPS)
def test_a_preset_stays_within_the_published_steps(algo, env, budget):
    assert load_config(f"algo={algo}", f"env={env}").total_timesteps <= budget


def scores_of(algo, env, goal, seeds, episodes):
    """Of the last checkpoints. A run that meets the goal must have ended without a finding.

    pytest keeps the runs' folders, for `python -m tests.benchmarks.judge_again FOLDER`.
    """
    runs = [train(load_config(f"algo={algo}", f"env={env}", f"seed={seed}")) for seed in seeds]
    scores = [load(run.run_dir).evaluate(episodes)["eval_return_mean"] for run in runs]
    print(algo, env, [round(score, 1) for score in scores])
    met = [run for run, score in zip(runs, scores, strict=True) if score >= goal]
    alarms = [f"{run.run_dir}: {finding}" for run in met for finding in run.findings]
    assert not alarms, "\n".join(alarms)
    return scores, max(run.metrics["global_step"] for run in runs)


@pytest.mark.scores
@pytest.mark.parametrize(
    ("env", "low", "high"),
    [("simple_spread", -53, 0), ("tictactoe", 0, 0.02), ("connect_four", 0.95, 1)],
)
def test_the_median_seed_of_several_agents_meets_the_goal(env, low, high):
    pytest.importorskip("pettingzoo")
    scores = [several_agents.ours(env, seed)[0] for seed in several_agents.SEEDS]
    assert low <= median(scores) <= high


@pytest.mark.scores
@pytest.mark.parametrize(("algo", "env", "goal"), CASES)
def test_the_median_seed_meets_the_goal(workdir, algo, env, goal):
    scores, _ = scores_of(algo, env, goal, range(201, 206), 50)
    assert median(scores) >= goal


@pytest.mark.scores
@pytest.mark.parametrize(
    ("algo", "env", "goal"),
    [(algo, "cartpole", 475) for algo in DISCRETE[:4]]
    + [(algo, "pendulum", -180) for algo in ("sac", "td3")],
)
def test_the_last_checkpoint_solves_the_task_on_four_of_five_seeds(workdir, algo, env, goal):
    scores, _ = scores_of(algo, env, goal, range(201, 206), 100)
    assert sum(score >= goal for score in scores) >= 4, scores


@pytest.mark.scores
@pytest.mark.parametrize(("algo", "env", "goal", "budget"), GOALS)
def test_the_mean_reaches_the_goal_within_the_published_steps(workdir, algo, env, goal, budget):
    is_lander = env.startswith("lunar_lander")
    if is_lander or env == "inverted_pendulum":
        pytest.importorskip("Box2D" if is_lander else "mujoco")
    scores, steps = scores_of(algo, env, goal, range(501, 504 if is_lander else 506), 50)
    assert steps <= budget
    assert mean(scores) >= goal
