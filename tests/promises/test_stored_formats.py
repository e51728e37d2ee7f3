"""What the releases wrote. If a folder fails here, mend the code, not the folder."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from rl_runner import load, load_results
from tests.conftest import RunFiles
from tests.experiment.interruptions import ROOT
from tests.promises.make_fixtures import STOP, STUDY, SWEEP, actions_of
from tests.quick import named
from tests.sweeps.live_sweep import runs_in, statuses_in

STORED = ROOT / "tests" / "resume"
WRITTEN_BY = {1: "0.1.0", 2: "0.2.0"}
RUNS = [(n, file.stem) for n in WRITTEN_BY for file in sorted(STORED.glob(f"format_{n}/*.json"))]
QUICK_RUNS = [
    *((1, name) for name in ("ppo", "dqn_images", "sac")),
    *((2, name) for name in ("rainbow", "lstm", "hindsight", "masks", "vector_env")),
]
KNOWN_DOUBTS = {
    "vector_env": ["the vector env does not save itself"],
    "own_method": ["critic may not be as it was"],  # its checksum took in an unseeded space
}


@pytest.fixture
def stored(workdir, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))  # for the processes of a sweep
    return lambda name, version=2: Path(shutil.copytree(STORED / f"format_{version}" / name, name))


@pytest.mark.parametrize(("version", "name"), named(RUNS, quick=QUICK_RUNS))
def test_a_run_loads_acts_evaluates_and_resumes(cli, stored, version, name):
    run = RunFiles(stored(name, version))
    expected = json.loads((STORED / f"format_{version}" / f"{name}.json").read_text())
    rows, weights = run.rows(), run.weights()
    assert (run.record["format_version"], run.record["status"]) == (version, "interrupted")

    agent = load(name)
    assert actions_of(agent, name) == pytest.approx(np.array(expected["actions"]), abs=1e-4)
    assert agent.evaluate()["eval_return_mean"] == pytest.approx(expected["eval_return_mean"], 1e-3)
    if (scores := run.values("eval_return_mean")) and name != "watched":  # which has a best_by
        best = load(f"{name}/checkpoints/best.pt")
        assert best.evaluate(seed=0)["eval_return_mean"] == pytest.approx(max(scores), 1e-3)

    metrics = cli(f"resume run_dir={name}").result["metrics"]
    assert metrics["global_step"] == 96
    if version > 1:
        assert metrics["eval_return_mean"] == pytest.approx(expected["finished"], 1e-2)
    assert (run.record["status"], run.record["exact"]) == ("finished", False)
    doubts = run.record["resumes"][0]["inexact_because"]
    if np.__version__ < "2":  # the checksums hold a Discrete's size as NumPy 2 prints it
        doubts = [text for text in doubts if not text.startswith("env.action_space came out")]
    wanted = [f"rl-runner '{WRITTEN_BY[version]}' ->", *KNOWN_DOUBTS.get(name, [])]
    assert len(doubts) == len(wanted), doubts  # so its envs and weights are all there
    assert all(text in " ".join(doubts) for text in ["rounding may differ with", *wanted])
    assert [resume["global_step"] for resume in run.record["resumes"]] == [STOP]
    assert run.rows()[: len(rows)] == rows
    assert run.weights() != weights


def test_a_saved_agent_acts(stored):
    expected = json.loads((STORED / "format_2" / "sac.json").read_text())
    agent = load(stored("saved") / "agent.pt")
    assert actions_of(agent, "sac") == pytest.approx(np.array(expected["actions"]), abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("line", ["resume run_dir=sweep", SWEEP])
def test_a_half_finished_sweep_is_finished(cli, stored, line):
    sweep = stored("sweep")
    assert statuses_in(sweep) == {"dqn-walk-seed1": "finished", "dqn-walk-seed2": "interrupted"}
    done = (sweep / "dqn-walk-seed1" / "metrics.jsonl").read_bytes()
    assert len(cli(line).results) == 3
    assert list(statuses_in(sweep).values()) == ["finished"] * 3
    assert (sweep / "dqn-walk-seed1" / "metrics.jsonl").read_bytes() == done
    assert runs_in(sweep)["dqn-walk-seed2"].record["resumes"][0]["global_step"] == STOP
    assert cli("report run_dir=sweep").status == 0
    assert load_results(sweep)


@pytest.mark.slow
@pytest.mark.parametrize("line", ["resume run_dir=study", STUDY])
def test_a_half_finished_study_is_finished(cli, stored, line):
    def trials():
        return list(csv.DictReader((study / "trials.csv").read_text().splitlines()))

    study = stored("study")
    before = trials()
    outcome = cli(line)
    assert outcome.status == 0, outcome.stderr
    assert [trial["status"] for trial in trials()] == ["finished"] * 3
    assert [t["algo.gamma"] for t in trials()[:2]] == [t["algo.gamma"] for t in before]
    assert trials()[0]["score"] == before[0]["score"]
    assert RunFiles(study / "trials/1/seed1").record["resumes"][0]["global_step"] == STOP
    assert {run.config["seed"] for run in runs_in(study / "test").values()} == {8, 9}
