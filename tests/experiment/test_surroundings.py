"""A run outlives its terminal, a move of its folder, and a file system that lacks something."""

import errno
import fcntl
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from rl_runner.storage import atomic
from tests.conftest import RunFiles
from tests.experiment.interruptions import ROOT, at_step, outcome_of
from tests.quick import named


@pytest.mark.slow
def test_it_trains_on_when_its_pipe_is_closed_and_stderrs_disk_is_full(experiment, straight):
    command = [sys.executable, "-m", "rl_runner", *experiment.split()]
    read, write = os.pipe()
    os.close(read)
    with open("/dev/full", "w") as full, open(write, "w") as closed:
        environment = os.environ | {"PYTHONPATH": str(ROOT)}
        assert subprocess.run(command, env=environment, stdout=closed, stderr=full).returncode == 0
    assert outcome_of(RunFiles("run")) == straight
    assert "evaluation return" in Path("run/run.log").read_text()


@pytest.mark.parametrize(
    ("old", "new"), named([("runs/a", "runs/b"), ("runs", "kept")], quick=[("runs/a", "runs/b")])
)
def test_a_live_runs_folder_can_be_renamed(cli, workdir, experiment, straight, old, new):
    with at_step(44, lambda: os.rename(old, new)):
        run = cli(f"{experiment} run_dir=runs/a").run
    assert [path.parent for path in workdir.rglob("run.json")] == [run.path]
    assert run.path.is_relative_to(workdir / new)
    assert not Path(old).exists()
    assert outcome_of(run) == straight


@pytest.fixture(params=[errno.ENOSYS, errno.ENOLCK])
def left_by(request, monkeypatch, stopped):
    """On a file system without locks, makes the run look as that process left it."""

    def flock(*arguments):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(fcntl, "flock", flock)
    own = {"pid": os.getpid(), "host": socket.gethostname()}
    marker = Path("run/.lock.owner")  # as filelock's SoftFileLock writes it
    return lambda **holder: marker.write_text("{pid}\n{host}\n".format_map(own | holder))


def test_without_locks_a_killed_run_resumes(cli, left_by, straight):
    with subprocess.Popen([sys.executable, "-Sc", ""]) as dead:
        left_by(pid=dead.pid)
    assert outcome_of(cli("resume run_dir=run").run) == straight
    assert not Path("run/.lock.owner").exists()


@pytest.mark.parametrize("holder", [{}, {"host": "node7"}], ids=["alive", "elsewhere"])
def test_without_locks_a_holder_that_may_live_is_named(cli, left_by, holder, monkeypatch):
    monkeypatch.setattr("rl_runner.storage.folder._SECONDS_TO_LOCK", 0)
    left_by(**holder)
    assert "has ended, delete" in cli.refusal("resume run_dir=run")


def test_a_file_that_a_reader_holds_is_still_written(cli, experiment, straight, monkeypatch):
    """Windows does not let such a file be replaced."""
    replace = Path.replace

    def as_on_windows(new, old):
        if Path(old).exists():
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace(new, old)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    monkeypatch.setattr(atomic, "_SECONDS_BETWEEN_TRIES", (0, 0))
    assert outcome_of(cli(f"{experiment} checkpoint_interval=40").run) == straight
