"""A typical run of a preset solves its task. tests/benchmarks/presets.py counts the exceptions."""

from statistics import median

import pytest

from rl_runner import load_config, train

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


@pytest.mark.parametrize(("algo", "env", "budget"), PUBLISHED_STEPS)
def test_a_preset_stays_within_the_published_steps(algo, env, budget):
    assert load_config(f"algo={algo}", f"env={env}").total_timesteps <= budget


@pytest.mark.slow
@pytest.mark.parametrize(("algo", "env", "goal"), CASES)
def test_the_median_seed_meets_the_goal(workdir, algo, env, goal):
    words = f"algo={algo} env={env} eval_interval=0 eval_episodes=50".split()
    runs = [train(load_config(*words, f"seed={seed}")) for seed in range(201, 206)]
    assert median(run.metrics["eval_return_mean"] for run in runs) >= goal
