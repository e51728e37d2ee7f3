"""Envs that need an extra."""

import sys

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
