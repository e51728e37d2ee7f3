"""What cannot work on this machine, or could not be read back, is refused before it starts."""

import errno
import os
from pathlib import Path

import pytest

from rl_runner import InputError, train
from tests.experiment.interruptions import (
    outcome_of,
    refusal_of,
    train_through,
    train_until,
    walk_config,
)


@pytest.mark.parametrize(
    ("overrides", "named", "estimate"),
    [
        ("algo.buffer_capacity=1e12 total_timesteps=1e12", "algo.buffer_capacity", "40,000.0 GB"),
        ("algo.hidden_sizes=[1000000,1000000]", "algo.hidden_sizes", "20,000.1 GB"),
        ("algo.batch_size=1e12", "a batch", "252,000.0 GB"),
        ("num_envs=65536 env_workers=65536", "env_workers", "3,276.8 GB"),
    ],
)
def test_what_cannot_fit_in_memory_is_refused_with_the_estimate(cli, overrides, named, estimate):
    line = "algo=dqn preset=paper env.id=tests.resume.envs:Walk algo.hidden_sizes=[8] num_envs=4"
    message = cli.refusal(f"{line} {overrides}")
    assert named in message
    assert estimate in message


def test_a_rollout_that_cannot_fit_in_memory(workdir):
    with pytest.raises(InputError, match=r"GB is for the rollout \(algo.num_steps"):
        train(walk_config("ppo", "run", {"num_steps": 10**12}))
    assert list(workdir.iterdir()) == []


def test_standardized_pixels_in_a_dict_count_as_floats(cli, module):
    module(
        "camera_env",
        """
import gymnasium as gym
from gymnasium.spaces import Box, Dict, Discrete

class Camera(gym.Env):
    observation_space = Dict(camera=Box(0, 255, (40, 40, 3), "uint8"), speed=Box(0, 1, (1,)))
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(0)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.reset()[0], 0.0, True, False, {}
""",
    )
    line = "algo=ppo env.id=camera_env:Camera algo.num_steps=1e9 algo.normalize_pixels=true"
    # Two copies of 4,801 floats, an action of 8 bytes and 16 bytes more, for each step.
    assert "38,456.0 GB is for the rollout" in cli.refusal(line)


def test_replay_is_counted_only_as_far_as_the_run_fills_it(cli):
    run = train_through(walk_config("dqn", "run", {"buffer_capacity": 10**12}))
    assert "GB" in refusal_of(cli, run, "resume run_dir=run total_timesteps=1e12")


@pytest.mark.parametrize(
    ("override", "named"),
    [
        ("device=cuda:99", "Use device=cpu"),
        ("env.id=Nowhere-v0", "no env Nowhere-v0"),
        ("env.continous=true", "env.continuous?"),
        ("algo.gamma=2", "at most 1"),
    ],
)
def test_a_run_that_cannot_start_leaves_no_folder(cli, experiment, override, named):
    assert named in cli.refusal(f"{experiment} {override}")


@pytest.mark.parametrize("key", ["run_dir", "output_dir"])
def test_a_folder_that_cannot_be_written(cli, experiment, monkeypatch, key):
    def denied(path):  # permissions would not stop root
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))

    Path("locked").mkdir()
    monkeypatch.setattr(Path, "touch", denied)
    message = cli.refusal(f"--config experiment.yaml {key}=locked")
    assert f"{key}: the folder" in message
    assert "Permission denied" in message


@pytest.mark.slow
@pytest.mark.parametrize(
    ("note", "named"), [("x" * 1_000_000, "too large"), ("???", "env.note")], ids=["large", "???"]
)
def test_a_config_that_resuming_could_not_read_is_refused(workdir, note, named):
    with pytest.raises(InputError, match=named):
        train(walk_config("dqn", "run", env_kwargs={"note": note}))
    assert list(workdir.iterdir()) == []


def test_awkward_values_survive_config_yaml(workdir, straight):
    note = ["${seed}", r"C:\${x}\\${y}", "1e3", "no", "é\n", float("nan"), 1e-7, {3: None}]
    config = walk_config("dqn", "run", env_kwargs={"note": note})
    train_until(config, 52)
    assert outcome_of(train_through(config)) == straight
