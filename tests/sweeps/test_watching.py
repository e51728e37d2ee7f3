"""Real sweeps and studies under `watch` in a real terminal, and under `stop`."""

import os
import re
import signal
import subprocess
import sys

import pytest

from tests.analysis.synthetic import write_run
from tests.cli.watched import terminal
from tests.sweeps.live_sweep import GATED, runs_in, started, statuses_in, wait_for, weights_in

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("sweep_envs"),
    pytest.mark.skipif(sys.platform != "linux", reason="needs a terminal and sessions"),
]

LINE = f"-m {GATED} eval_interval=10 eval_episodes=1 env.gate=a,b seed=1,2 hydra.launcher.n_jobs=2"
CURVE = "[⠁-⣿]"


def test_a_sweep_is_followed_from_before_its_start_to_after_its_death(workdir):
    (workdir / "hold-b").touch()
    with terminal("watch run_dir=study") as shown:
        shown.wait_for("There is no folder")
        with started(f"{LINE} run_dir=study") as sweep:
            sweep.wait_for(lambda: len(sweep.held()) == 2)
            level = "B a2c (env.gate=b)  2 seeds"  # an earlier frame may have one behind
            text = shown.wait_for("2 running, 2 finished", " left\n", "% learning", level)
            assert re.search(
                r"A a2c \(env.gate=a\) +2 seeds.*\nB a2c \(env.gate=b\) +2 seeds", text
            )
            assert re.search(CURVE, text)
            assert "steps/s" not in text
            cells = [cell for row in shown.screen.buffer.values() for cell in row.values()]
            assert "default" not in {cell.fg for cell in cells if re.match(CURVE, cell.data)}

            shown.resize(160, 45)
            shown.wait_for("steps/s", "─" * 130 + " 300 steps")
            assert "torch" not in (workdir / f"/proc/{shown.process.pid}/maps").read_text()

            os.killpg(sweep.pid, signal.SIGKILL)
            wait_for(lambda: not sweep.processes())
        shown.resize(80, 24)
        shown.wait_for("2 dead, 2 finished; the main process is dead", "resume run_dir=study")
        assert sorted(statuses_in("study").values()) == ["finished"] * 2 + ["running"] * 2
        assert shown.interrupt() == 0
    assert shown.bytes.endswith(b"\x1b[?25h\x1b[?1049l")  # the cursor, and the earlier screen


def test_a_terminal_without_unicode_gets_plain_characters(workdir):
    write_run(workdir / "outputs" / "run", [1, 2], keys={"label": "größer"})
    with terminal("watch", PYTHONIOENCODING="ascii") as shown:
        assert shown.wait_for("A gr??er", "finished    ========").count("*") > 30
    assert shown.bytes.isascii()


def test_a_job_is_stopped_alone_then_its_sweep_and_all_resume_exactly(cli, workdir):
    line = f"-m {GATED} env.gate=a seed=1,2,3,4 hydra.launcher.n_jobs=1"
    (workdir / "hold-a").touch()
    with started(f"{line} run_dir=study") as sweep:
        sweep.wait_for(sweep.held)
        (first,) = statuses_in("study")
        names = [first.replace("seed1", f"seed{seed}") for seed in (1, 2, 3, 4)]
        assert "will not run" in cli(f"stop run_dir=study/{names[1]}").stderr
        assert f"{first}: stopped at step" in cli(f"stop run_dir=study/{first}").stderr
        sweep.wait_for(lambda: len(sweep.held()) == 2)
        assert statuses_in("study") == {first: "interrupted", names[2]: "running"}
        outcome = cli("stop run_dir=study")
        assert sweep.outcome().status == 128 + signal.SIGTERM
        assert sweep.processes() == []
    assert outcome.status == 0
    assert "the sweep has stopped" in outcome.stderr
    assert f"{names[2]}: stopped at step" in outcome.stderr
    assert statuses_in("study") == {first: "interrupted", names[2]: "interrupted"}
    assert [path.name for path in (workdir / "study").glob(".*")] == [".lock"]

    (workdir / "hold-a").unlink()
    assert len(cli("resume run_dir=study").results) == 4
    assert len(cli(f"{line} run_dir=straight").results) == 4
    assert weights_in("study") == weights_in("straight")
    assert all(run.record["exact"] for run in runs_in("study").values())


def test_a_trial_that_is_stopped_stays_so_while_its_study_goes_on(cli, workdir):
    line = f"tune {GATED} env.gate=a algo.gamma=0.5,0.9 seed=1 tune.trials=3"
    (workdir / "hold-a").touch()
    with started(f"{line} hydra.launcher.n_jobs=1 run_dir=study") as study:
        study.wait_for(study.held)
        assert "seed1: stopped at step" in cli("stop run_dir=study/trials/0").stderr
        study.wait_for(lambda: len(study.held()) == 2)
        assert statuses_in("study/trials/0") == {"seed1": "interrupted"}
        assert "1 running, 1 interrupted" in cli("watch run_dir=study").stdout
        assert "the study has stopped" in cli("stop run_dir=study").stderr
        assert study.outcome().status == 128 + signal.SIGTERM
    assert statuses_in("study/trials/1") == {"seed1": "interrupted"}


def test_a_run_shows_its_trend_and_ends_on_request(workdir):
    line = GATED.replace("=300", "=10000000")
    with terminal(f"{line} run_dir=run") as shown:
        wait_for(lambda: shown.read() or re.search("[▁-█]{5}  [\\d,]+/10,000,000", shown.text))
        command = [sys.executable, "-m", "rl_runner", "stop", "run_dir=run"]
        with subprocess.Popen(command) as stop:
            wait_for(lambda: shown.read() or shown.process.poll() is not None)
        shown.read()
        assert (stop.returncode, shown.process.returncode) == (0, 128 + signal.SIGTERM)
        assert "Stopped by request at step" in shown.text
