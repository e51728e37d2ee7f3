"""Envs that need an extra."""

import json
import shlex
import sys
from importlib import metadata
from types import SimpleNamespace

import pytest

from rl_runner.errors import InputError
from rl_runner.system.imports import require_extra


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
    command = shlex.split(cli.refusal(f"algo=ppo env={env}").partition("Run: ")[2])
    assert command[:2] == ["pip", "install"]
    assert command[2].endswith(f"[{extra}]")


@pytest.mark.parametrize(
    ("origin", "requirement"),
    [
        ({"url": "file:///home/my%20code", "dir_info": {}}, "/home/my code[atari]"),
        (
            {"url": "https://example.org/rl.git", "vcs_info": {"commit_id": "abc"}},
            "rl-runner[atari] @ git+https://example.org/rl.git@abc",
        ),
        ({}, ".[atari]"),
    ],
)
def test_the_command_names_where_the_package_came_from(monkeypatch, origin, requirement):
    installed = SimpleNamespace(read_text=lambda name: json.dumps(origin))
    monkeypatch.setattr(metadata, "distribution", lambda name: installed)
    with pytest.raises(InputError) as refusal:
        require_extra("atari", "Pong", "a_module_that_is_missing")
    assert shlex.split(str(refusal.value))[-3:] == ["pip", "install", requirement]
