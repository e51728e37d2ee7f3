import sys

import pytest

from rl_runner.sweeps import driver_process
from tests.sweeps.live_sweep import add_envs


@pytest.fixture
def sweep_envs(workdir):
    """Puts sweep_envs.py in the current folder."""
    add_envs(workdir)
    yield
    sys.modules.pop("sweep_envs", None)


@pytest.fixture
def idle_driver(monkeypatch):
    """For sweeps that start no job, which need not pay for the driver's imports."""
    monkeypatch.setattr(driver_process, "python_command", lambda *names: [sys.executable, "-c", ""])
