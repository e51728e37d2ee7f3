"""An env that hangs keeps no process alive, and the last checkpoint stays."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.conftest import RunFiles
from tests.sweeps.live_sweep import GATED, add_envs, wait_for

WITH_SHORT_DEADLINES = """
import sys
from rl_runner.cli.main import main
from rl_runner.system import watchdog
watchdog.SECONDS_TO_STOP, watchdog.SECONDS_TO_DIE = 1, 8
sys.exit(main())
"""


def is_dead(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("fault", "workers", "number", "status"),
    [
        ("hang", 0, signal.SIGTERM, 143),
        pytest.param("hang_in_c", 0, signal.SIGHUP, -signal.SIGKILL, marks=pytest.mark.slow),
        pytest.param("hang_in_c", 1, signal.SIGTERM, 143, marks=pytest.mark.slow),
        pytest.param("hang_in_c", 1, signal.SIGKILL, -signal.SIGKILL, marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_a_hung_run_ends_and_leaves_no_process(workdir, fault, workers, number, status):
    add_envs(workdir)
    line = f"{GATED} env.fault={fault} env_workers={workers} checkpoint_interval=2 run_dir=run"
    with subprocess.Popen([sys.executable, "-c", WITH_SHORT_DEADLINES, *line.split()]) as run:
        family = [psutil.Process(run.pid)]
        try:
            wait_for(Path("hanging").exists)
            family += family[0].children(recursive=True)
            os.kill(run.pid, number)
            assert run.wait(60) == status
            wait_for(lambda: all(map(is_dead, family)), 60)
        finally:
            for process in family:
                if not is_dead(process):
                    process.kill()
    assert RunFiles("run").checkpoint()["global_step"] == 4
    if status == 143:
        assert RunFiles("run").record["reason"] == "SIGTERM, while an env or a callback hung"
        assert workers or "in go_wrong" in Path("run/run.log").read_text()
