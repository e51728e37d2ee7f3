"""Every algo and env in conf/ run together, or are refused."""

import os

import pytest

from rl_runner.cli.hydra.config_groups import group_options
from rl_runner.registry import get_algorithm_spec
from tests.tiny_envs import is_on_policy

GAMES = {"atari", "breakout", "pong"}
DISCRETE = {*GAMES, "acrobot", "cartpole", "lunar_lander", "mountain_car", "taxi"}
DISCRETE |= {"bit_flipping", "cartpole_no_velocity", "cartpole_tensor"}
BRIEFLY = "total_timesteps=8 eval_max_steps=2 threads=1 algo.hidden_sizes=[4]"
# An emulator takes long to start, so by default each game meets one algorithm.
QUICK_GAMES = {"ppo": "pong", "noisy_dqn": "atari", "sac": "breakout"}
PAIRS = [
    pytest.param(
        algo, env, marks=[pytest.mark.slow] * (env in GAMES and env != QUICK_GAMES.get(algo))
    )
    for algo in group_options("algo")
    for env in group_options("env")
]


@pytest.mark.parametrize(("algo", "env"), PAIRS)
@pytest.mark.quick_one_in(13)
def test_a_pair_runs_or_names_the_algorithms_that_fit(cli, algo, env):
    line = f"algo={algo} env={env} num_envs=1 {BRIEFLY}"
    line += " env.id=ALE/Seaquest-v5" * (env == "atari")
    if ("discrete" if env in DISCRETE else "bounded") not in get_algorithm_spec(algo).action_kinds:
        fitting = cli.refusal(line).partition("These algorithms fit:")[2]
        assert ("dqn" if env in DISCRETE else "sac") in fitting
        return
    replay = "algo.learning_starts=0 algo.train_frequency=4 algo.gradient_steps=1 algo.batch_size=4"
    outcome = cli.small(f"{line} {'algo.num_steps=8' if is_on_policy(algo) else replay}")
    assert outcome.result["metrics"]["total_gradient_steps"] > 0
    assert os.listdir() == ["outputs"]  # MuJoCo would leave a MUJOCO_LOG.TXT
