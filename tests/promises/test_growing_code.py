"""A release's runs and sweep, opened by a copy of the package that has since grown."""

import csv
import json
import shutil
import sys

import pytest

from tests.conftest import RunFiles
from tests.experiment.interruptions import ROOT

SWEEP = (
    "-m algo=dqn env.id=tests.resume.envs:Walk algo.hidden_sizes=[8] algo.batch_size=8 "
    "algo.learning_starts=12 algo.buffer_capacity=36 total_timesteps=96 eval_interval=48 "
    "preset=paper eval_episodes=2 run_dir=sweep"
)
# What a later version does to add a setting and a tensor: each file, a line, and what follows it.
GROWTH = [
    ("algorithms/settings.py", '    prefix = "algo."\n', "    gentle: bool = True\n"),
    (
        "algorithms/base.py",
        "        self.furthest_progress = 0.0\n",
        "        self.patience = self.scalar(7.0)\n",
    ),
    (
        "storage/upgrade.py",
        "ADDED_KEYS: list[AddedKey] = [",
        'AddedKey("algo.gentle", True, beside="algo.gamma"),',
    ),
]
OPEN_ALL = """
import json, sys, warnings
import rl_runner
for name in sys.argv[1:]:
    agent = rl_runner.load(name)
    assert agent.config.algo_kwargs["gentle"] is True
    assert agent.algorithm.patience == 7
    agent.evaluate()
    agent.learn()
"""


@pytest.fixture
def grown(workdir, process):
    """Runs Python in a folder that has the grown package and the release's fixtures."""
    for folder in ("rl_runner", "conf"):
        shutil.copytree(ROOT / folder, folder)
    for name, line, addition in GROWTH:
        file = workdir / "rl_runner" / name
        assert file.read_text().count(line) == 1
        file.write_text(file.read_text().replace(line, line + addition))
    shutil.copytree(ROOT / "tests/resume/format_1", ".", dirs_exist_ok=True)
    return lambda *words: process(sys.executable, *words, PYTHONPATH=str(ROOT))


@pytest.mark.slow
def test_runs_load_and_resume(grown, workdir):
    names = [file.stem for file in workdir.glob("*.json")]
    outcome = grown("-c", OPEN_ALL, *names)
    assert (outcome.status, len(names)) == (0, 9), outcome.stderr
    for run in map(RunFiles, names):
        assert (run.record["status"], run.config["algo"]["gentle"]) == ("finished", True)
        assert "patience" in run.record["resumes"][0]["inexact_because"][0]


@pytest.mark.slow
def test_a_half_finished_sweep_goes_on_takes_more_seeds_and_reports_as_one_group(grown, workdir):
    finished = (workdir / "sweep/dqn-walk-seed1/config.yaml").read_text()
    assert len(grown("-m", "rl_runner", *SWEEP.split(), "seed=1,2,3,4").results) == 4
    assert (workdir / "sweep/dqn-walk-seed1/config.yaml").read_text() == finished
    assert "gentle" not in finished
    assert RunFiles("sweep/dqn-walk-seed2").record["resumes"][0]["global_step"] == 52

    shutil.copy(ROOT / "tests/resume/format_1/sweep/sweep.json", "sweep")
    resumed = grown("-m", "rl_runner", "-m", "mode=resume", "run_dir=sweep", "seed=4,5")
    assert len(resumed.results) == 5
    assert len(json.loads((workdir / "sweep/sweep.json").read_text())["jobs"]) == 5
    with open("sweep/report/summary.csv") as file:
        (group,) = csv.DictReader(file)
    assert group["seeds"] == "5"
    assert "algo.gentle" not in group
