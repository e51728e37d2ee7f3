"""A typical run of a preset solves its task. tests/benchmarks/presets.py counts the exceptions."""

from statistics import median

import pytest

from rl_runner import load_config, train

CASES = [
    *((algo, "cartpole", 475) for algo in ("ppo", "a2c", "dqn")),
    *((algo, "pendulum", -200) for algo in ("sac", "td3", "tqc", "crossq", "droq")),
]


@pytest.mark.slow
@pytest.mark.parametrize(("algo", "env", "goal"), CASES)
def test_the_median_seed_meets_the_goal(workdir, algo, env, goal):
    words = f"algo={algo} env={env} eval_interval=0 eval_episodes=50".split()
    runs = [train(load_config(*words, f"seed={seed}")) for seed in range(201, 206)]
    assert median(run.metrics["eval_return_mean"] for run in runs) >= goal
