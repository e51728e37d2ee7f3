"""Locks on a file system that has none."""

import errno
import fcntl
import os

import pytest

from rl_runner.system.locks import HeldError, locked


@pytest.fixture
def lock(tmp_path, monkeypatch):
    """Slurm's job 7 held it on another node, which died."""

    def flock(*arguments):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.delenv("SLURM_RESTART_COUNT", raising=False)
    with monkeypatch.context() as patch:
        patch.setattr("socket.gethostname", lambda: "node7")
        with locked(tmp_path / ".lock", 0):
            left = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for path, contents in left.items():
        path.write_bytes(contents)
    return tmp_path / ".lock"


def test_a_requeued_job_takes_over_its_own_lock(lock, monkeypatch):
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    with locked(lock, 0):
        assert "node7" not in lock.with_name(".lock.owner").read_text()
    assert not list(lock.parent.glob(".lock.*"))


@pytest.mark.parametrize(("job", "restarts"), [("7", "0"), ("8", "1")])
def test_no_other_process_does(lock, monkeypatch, job, restarts):
    monkeypatch.setenv("SLURM_JOB_ID", job)
    monkeypatch.setenv("SLURM_RESTART_COUNT", restarts)
    with pytest.raises(HeldError, match=f"process {os.getpid()} has ended"), locked(lock, 0):
        pass


def test_a_requeued_job_leaves_the_lock_to_one_who_has_taken_it_since(lock, monkeypatch):
    lock.with_name(".lock.owner").unlink()
    monkeypatch.delenv("SLURM_JOB_ID")
    with locked(lock, 0):
        monkeypatch.setenv("SLURM_JOB_ID", "7")
        monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
        with pytest.raises(HeldError), locked(lock, 0):
            pass
