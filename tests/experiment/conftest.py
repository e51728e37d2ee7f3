"""One DQN run of 96 steps: straight through, and stopped at step 52."""

import shutil

import pytest

from tests.conftest import RunFiles
from tests.experiment.interruptions import outcome_of, train_through, train_until, walk_config


@pytest.fixture(scope="session")
def dqn_runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dqn_runs")
    train_through(walk_config("dqn", folder / "finished"))
    train_until(walk_config("dqn", folder / "stopped"), 52)
    return folder


@pytest.fixture(scope="session")
def straight(dqn_runs):
    return outcome_of(RunFiles(dqn_runs / "finished"))


@pytest.fixture
def experiment(dqn_runs, workdir):
    """The command line that trains it in the folder `run`."""
    shutil.copy(dqn_runs / "finished" / "config.yaml", "experiment.yaml")
    return "--config experiment.yaml run_dir=run"


@pytest.fixture
def stopped(dqn_runs, workdir):
    return RunFiles(shutil.copytree(dqn_runs / "stopped", workdir / "run"))


@pytest.fixture
def finished(dqn_runs, workdir):
    return RunFiles(shutil.copytree(dqn_runs / "finished", workdir / "run"))
