import sys

import pytest

from rl_runner.sweeps import driver_process as process
from tests.sweeps.harness import add_envs


@pytest.fixture
def sweep_envs(workdir):
    """Puts envs.py in the current folder, as sweep_envs.py."""
    add_envs(workdir)
    yield
    sys.modules.pop("sweep_envs", None)


@pytest.fixture
def idle_driver(monkeypatch):
    """For sweeps that start no job, which need not pay for the driver's imports."""
    monkeypatch.setattr(process, "python_command", lambda *names: [sys.executable, "-c", ""])
