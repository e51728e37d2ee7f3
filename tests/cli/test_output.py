"""What goes to stdout and stderr, on a terminal and off it, and the exit status."""

import os
import re
import shlex
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.quick import named


@pytest.mark.slow
def test_off_a_terminal_stdout_is_one_json_line_and_stderr_is_plain(process):
    line = "algo=td3 env=pendulum total_timesteps=4e1 eval_interval=0 eval_episodes=1"
    outcome = process(sys.executable, "-m", "rl_runner", *line.split())
    result, run = outcome.result, outcome.run
    assert result == {
        "run_dir": str(run.path),
        "checkpoint_path": str(run.path / "checkpoints" / "last.pt"),
        **{key: run.record[key] for key in ("metrics", "findings", "random_play")},
    }
    assert result["metrics"]["global_step"] == 40
    assert run.record["command"].endswith(f"-m rl_runner {line}")
    first_line = outcome.stderr.splitlines()[0]
    assert all(part in first_line for part in ("td3", "Pendulum-v1", "40 steps", str(run.path)))
    assert f"{result['metrics']['eval_return_mean']:.0f}" in outcome.stderr
    assert "\x1b" not in outcome.stderr
    assert "Warning" not in outcome.stderr


@pytest.mark.slow
def test_a_terminal_gets_a_live_bar_and_no_json(write):
    pty = pytest.importorskip("pty")
    # The pause lets the bar be redrawn however fast the machine is.
    write(
        "slow_envs.py",
        "import time\n"
        "from gymnasium.envs.classic_control import PendulumEnv\n"
        "class Slow(PendulumEnv):\n"
        "    def step(self, action):\n"
        "        time.sleep(0.02)\n"
        "        return super().step(action)\n",
    )
    line = "algo=td3 env.id=slow_envs:Slow env.max_episode_steps=2 total_timesteps=30"
    command = [sys.executable, "-m", "rl_runner", *line.split(), "eval_interval=0"]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    reader, terminal = pty.openpty()
    with subprocess.Popen(command, stdout=terminal, stderr=terminal, env=environment) as child:
        os.close(terminal)
        output = b""
        with suppress(OSError):  # how Linux says that the other end has closed
            while chunk := os.read(reader, 4096):
                output += chunk
        os.close(reader)
    screen = output.decode()
    assert child.returncode == 0, screen
    assert re.search(
        r"\d+/30 +return -(\d\.\d{3}|\d\d\.\d\d) +\d+ steps/s +\d:\d\d:\d\d left", screen
    )
    assert screen.rindex("\x1b[?25h") > screen.rindex("\x1b[?25l"), "the cursor stays hidden"
    assert "mode=eval" in screen
    assert '"metrics"' not in screen


@pytest.mark.parametrize(
    ("typed", "name"),
    named(
        [
            ("2024", "2024"),
            ("'007'", "007"),
            ("'1e3'", "1e3"),
            ("'null'", "null"),
            ("'my runs/lr=0.1,seed=2'", "my runs/lr=0.1,seed=2"),
            ('"it\'s [a] (b) {c} #1 *"', "it's [a] (b) {c} #1 *"),
            ("'say \"hi\"'", 'say "hi"'),
            ("'résumé 実験'", "résumé 実験"),
            (r"'back\slash'", r"back\slash"),
            (r"'cost\${x}'", "cost${x}"),
            ("'./~'", "~"),
            ("'~/runs'", "home/runs"),
        ],
        quick=[
            ("'007'", "007"),
            ("'my runs/lr=0.1,seed=2'", "my runs/lr=0.1,seed=2"),
            (r"'cost\${x}'", "cost${x}"),
            ("'./~'", "~"),
        ],
    ),
)
def test_any_run_dir_works_and_so_does_the_printed_command(cli, workdir, monkeypatch, typed, name):
    monkeypatch.setenv("HOME", str(workdir / "home"))  # where a wrongly expanded ~ would lead
    outcome = cli.small("algo=td3 env=pendulum total_timesteps=2", f"run_dir={typed}")
    assert outcome.run.path == workdir / name
    printed = shlex.split(outcome.stderr.splitlines()[-1])
    assert printed[:3] == ["python", "-m", "rl_runner"]
    result = cli("", *printed[3:]).result
    assert result["run_dir"] == outcome.result["run_dir"]
    assert result["metrics"].items() <= outcome.result["metrics"].items()


@pytest.mark.usefixtures("my_envs")
def test_a_failed_run_exits_1_and_keeps_the_cause(cli, run_files):
    outcome, run = cli.small("algo=a2c env.id=my_envs:Fragile run_dir=first"), run_files("first")
    assert (outcome.status, outcome.stdout, run.record["status"]) == (1, "", "failed")
    for report in (outcome.stderr, (run.path / "run.log").read_text()):
        assert "the floor gave way" in report
        assert "my_envs.py" in report


@pytest.mark.usefixtures("my_envs")
def test_ctrl_c_exits_130_without_a_traceback(cli, run_files):
    outcome = cli.small("algo=a2c env.id=my_envs:Fragile env.interrupt=true run_dir=first")
    assert (outcome.status, run_files("first").record["status"]) == (130, "interrupted")
    assert "Traceback" not in outcome.stderr
