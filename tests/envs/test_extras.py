"""Envs that need an extra."""

import sys
from importlib.metadata import version

import pytest


@pytest.mark.parametrize(
    ("env", "module", "extra"),
    [
        ("pong", "ale_py", "atari"),
        ("pong", "cv2", "atari"),
        ("hopper", "mujoco", "mujoco"),
        ("lunar_lander", "Box2D", "box2d"),
    ],
)
def test_a_missing_extra_is_refused_with_its_install_command(cli, monkeypatch, env, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    assert f'pip install ".[{extra}]"' in cli.refusal(f"algo=ppo env={env}")


def test_fetch_trains_or_the_versions_are_named(cli):
    line = "algo=sac env.id=gymnasium_robotics:FetchReach-v4 algo.her=future total_timesteps=16"
    outcome, installed = cli.small(line), version("mujoco")
    if tuple(map(int, installed.split(".")[:2])) < (3, 12) or outcome.status == 0:
        assert outcome.result["metrics"]["global_step"] == 16
    else:
        assert f"mujoco {installed} is installed" in outcome.stderr
        assert 'pip install "mujoco<3.12"' in outcome.stderr
