"""Lowest first: the algorithm's defaults, its group file, env, preset, protocol, command line."""

import pytest
from omegaconf import OmegaConf

from rl_runner import load_config
from rl_runner.cli.hydra.config_groups import CONF_DIR, group_options
from rl_runner.config.keys import flatten
from tests.quick import named

GLOBAL = "# @package _global_\n"
PRESETS = [
    (algo, env)
    for algo in group_options("algo")
    for env in group_options("env")
    if f"{algo}_{env}" in group_options("preset")
]
QUICK_PRESETS = [
    ("a2c", "acrobot"),
    ("a2c", "pong"),
    ("crossq", "hopper"),
    ("ddpg", "mountain_car_continuous"),
    ("ddpg", "pendulum_tensor"),
    ("dqn", "atari"),
    ("dqn", "bit_flipping"),
    ("dqn", "taxi"),
    ("droq", "inverted_pendulum"),
    ("noisy_dqn", "cartpole_tensor"),
    ("noisy_dqn", "mountain_car"),
    ("ppo", "cartpole"),
    ("ppo", "cartpole_no_velocity"),
    ("rainbow", "breakout"),
    ("rainbow", "lunar_lander"),
    ("sac", "halfcheetah"),
    ("sac", "point_maze"),
    ("td3", "lunar_lander_continuous"),
    ("td3", "pendulum"),
    ("tqc", "walker2d"),
]


def test_each_layer_outranks_the_ones_below(cli, write):
    # Each layer sets one key fewer than the one below, so each shows through in one key.
    keys = ["gamma", "tau", "learning_rate", "exploration_noise", "target_policy_noise"]

    def layer(first, value):
        return ", ".join(f"{key}: {value}" for key in keys[first:])

    write("mine/algo/td3.yaml", f"{{name: td3, {layer(0, 0.11)}}}")
    write("mine/env/swing.yaml", f"{GLOBAL}env: {{id: Pendulum-v1}}\nalgo: {{{layer(1, 0.22)}}}")
    write("mine/preset/td3_swing.yaml", f"{GLOBAL}algo: {{{layer(2, 0.33)}}}")
    write("mine/protocol/strict.yaml", f"{GLOBAL}algo: {{{layer(3, 0.44)}}}")
    line = "algo.target_policy_noise=0.55 protocol=strict env=swing algo=td3 --config-dir mine"
    algo = cli.resolve(line)["algo"]
    assert [algo[key] for key in keys] == [0.11, 0.22, 0.33, 0.44, 0.55]
    assert algo["policy_delay"] == 2


def preset_values(name):
    """A preset's own values, over those of the presets in its defaults list."""
    own = OmegaConf.to_container(OmegaConf.load(CONF_DIR / f"preset/{name}.yaml"))
    inherited = {}
    for other in own.pop("defaults", []):
        inherited |= {} if other == "_self_" else preset_values(other)
    return inherited | flatten(own)


@pytest.mark.parametrize(("algo", "env"), named(PRESETS, quick=QUICK_PRESETS))
def test_a_preset_applies_by_itself(algo, env):
    preset = preset_values(f"{algo}_{env}")
    game = ["env.id=ALE/Seaquest-v5"] if env == "atari" else []
    resolved = flatten(load_config(f"algo={algo}", f"env={env}", *game).to_keys())
    assert preset
    assert {key: resolved[key] for key in preset} == preset


@pytest.mark.parametrize(("algo", "env"), [("sac", "halfcheetah"), ("ppo", "pong")])
def test_a_fast_preset_applies_only_when_it_is_named(algo, env):
    name, words = f"{algo}_{env}_fast", [f"algo={algo}", f"env={env}"]
    preset, named = preset_values(name), load_config(*words, f"preset={name}")
    assert flatten(named.to_keys()).items() >= preset.items()
    assert load_config(*words).total_timesteps > named.total_timesteps


def test_without_a_preset_the_defaults_and_the_group_file_remain(cli):
    config = cli.resolve("algo=td3 env=pendulum preset=none")
    assert config == cli.resolve("algo=td3 env.id=Pendulum-v1")
    assert config != cli.resolve("algo=td3 env=pendulum")
    config = cli.resolve("algo=td3 env=pendulum preset=paper")
    expected = {
        "seed": 0,
        "total_timesteps": 100_000,
        "num_envs": 1,
        "eval_interval": 10_000,
        "eval_episodes": 10,
        "eval_deterministic": True,
        "eval_epsilon": 0,
        "device": "auto",
        "threads": "auto",
        "algo.exploration_noise": 0.1,
        "algo.target_policy_noise": 0.2,
        "algo.target_policy_noise_clip": 0.5,
        "algo.policy_delay": 2,
        "algo.tau": 0.005,
        "algo.loss": "mse",
    }
    assert {key: flatten(config)[key] for key in expected} == expected


@pytest.mark.parametrize(
    ("choice", "named"),
    [
        ("env=pendulum", "preset td3_pendulum"),
        ("env=pendulum preset=none", "settings that follow from the env"),
        ("env=pendulum preset=paper", "preset paper"),
        ("env.id=Pendulum-v1", "settings that follow from the env"),
    ],
)
def test_the_preset_is_named_at_start_up(cli, choice, named):
    lines = cli.small(f"algo=td3 {choice}").stderr.splitlines()
    assert named in next(line for line in lines if line.startswith("Training"))


def test_long_evaluation_lengthens_only_evaluation_episodes(cli):
    run = cli.train(
        "algo=td3 env=pendulum protocol=long_evaluation total_timesteps=200 eval_max_steps=null"
    )
    assert run.values("episode_length") == [200]
    assert run.values("eval_length_mean") == [2000]


def test_the_users_file_wins_a_name_clash(cli, write):
    write("mine/env/pendulum.yaml", "id: Pendulum-v1\ng: 3.5")
    write("mine/preset/td3_pendulum.yaml", f"{GLOBAL}total_timesteps: 77")
    config = cli.resolve("--config-dir mine algo=td3 env=pendulum")
    assert (config["env"]["g"], config["total_timesteps"]) == (3.5, 77)


def test_a_config_yaml_in_the_config_dir_does_not_hide_the_packaged_one(cli, write):
    write("mine/config.yaml", "seed: 99")
    line = "algo=td3 env=pendulum"
    assert cli.resolve(f"{line} --config-dir mine") == cli.resolve(line)


def test_a_protocol_without_its_package_line_is_told_to_add_it(cli, write):
    write("mine/protocol/strict.yaml", "eval_episodes: 3")
    assert GLOBAL.strip() in cli.refusal("--config-dir mine algo=td3 env=pendulum protocol=strict")


def test_an_edited_file_is_read_as_it_is_now(cli, write):
    for gravity in (3.5, 4.5):
        write("mine/env/swing.yaml", f"id: Pendulum-v1\ng: {gravity}")
        assert cli.resolve("--config-dir mine algo=td3 env=swing")["env"]["g"] == gravity
