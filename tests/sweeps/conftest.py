import sys

import pytest

from tests.sweeps.live_sweep import add_envs


@pytest.fixture
def sweep_envs(workdir):
    """Puts sweep_envs.py in the current folder."""
    add_envs(workdir)
    yield
    sys.modules.pop("sweep_envs", None)
