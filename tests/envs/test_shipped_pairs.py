"""Every algo and env in conf/ run together, or are refused."""

import os
from itertools import product

import pytest

from rl_runner.cli.hydra.config_groups import group_options
from rl_runner.registry import get_algorithm_spec
from tests.quick import named
from tests.tiny_envs import is_on_policy

GAMES = {"atari", "breakout", "pong"}
DISCRETE = {*GAMES, "acrobot", "cartpole", "lunar_lander", "mountain_car", "taxi"}
DISCRETE |= {"bit_flipping", "cartpole_no_velocity", "cartpole_tensor"}
OF_AGENTS = {"connect_four", "simple_spread", "tictactoe"}
DISCRETE |= OF_AGENTS
BRIEFLY = "total_timesteps=8 eval_max_steps=2 threads=1 algo.hidden_sizes=[4]"
PAIRS = list(product(group_options("algo"), group_options("env")))
QUICK = [
    ("a2c", "cartpole_no_velocity"),
    ("auto", "taxi"),
    ("crossq", "hopper"),
    ("ddpg", "mountain_car_continuous"),
    ("dqn", "bit_flipping"),
    ("dqn", "walker2d"),
    ("noisy_dqn", "acrobot"),
    ("ppo", "cartpole_tensor"),
    ("rainbow", "lunar_lander"),
    ("td3", "atari"),
    ("td3", "pendulum_tensor"),
    ("tqc", "pendulum"),
    ("xqc", "inverted_pendulum"),
]


@pytest.mark.parametrize(("algo", "env"), named(PAIRS, quick=QUICK))
def test_a_pair_runs_or_names_the_algorithms_that_fit(cli, algo, env):
    line = f"algo={algo} env={env} num_envs=1 {BRIEFLY}"
    line += " env.id=ALE/Seaquest-v5" * (env == "atari")
    if env in OF_AGENTS:
        pytest.importorskip("pettingzoo")
    if algo != "auto" and get_algorithm_spec(algo).algorithm.needs_data:
        assert "learns from recorded steps" in cli.refusal(line)
        return
    if algo == "random":
        outcome = cli.small(line.replace(" algo.hidden_sizes=[4]", ""))
        assert outcome.result["metrics"]["eval_episodes"] == 1 + (
            env in OF_AGENTS - {"simple_spread"}
        )
        return
    if algo == "ppo_lagrangian" and env.endswith("_tensor"):
        assert "a tensor env has no info" in cli.refusal(line)
        return
    if (algo, env) == ("ppo_lagrangian", "simple_spread"):
        assert "limits the costs of one agent" in cli.refusal(line)
        return
    if algo == "auto":
        algo = cli.resolve(line)["algo"]["name"]
    elif ("discrete" if env in DISCRETE else "bounded") not in get_algorithm_spec(
        algo
    ).action_kinds:
        fitting = cli.refusal(line).partition("These algorithms fit:")[2]
        assert ("dqn" if env in DISCRETE else "sac") in fitting
        return
    replay = "algo.learning_starts=0 algo.train_frequency=4 algo.gradient_steps=1 algo.batch_size=4"
    outcome = cli.small(f"{line} {'algo.num_steps=8' if is_on_policy(algo) else replay}")
    assert outcome.result["metrics"]["total_gradient_steps"] > 0
    assert os.listdir() == ["outputs"]  # MuJoCo would leave a MUJOCO_LOG.TXT
