"""Run folders that an earlier version wrote. If one fails here, mend the code, not the folder."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from rl_runner import load
from tests.conftest import RunFiles
from tests.promises.make_fixtures import STOP, observations_for

FIXTURES = Path(__file__).parents[1] / "resume" / "format_1"


@pytest.mark.parametrize("name", sorted(file.stem for file in FIXTURES.glob("*.json")))
def test_it_loads_acts_evaluates_and_resumes(cli, name):
    run = RunFiles(shutil.copytree(FIXTURES / name, name))
    expected = json.loads((FIXTURES / f"{name}.json").read_text())
    rows, weights = run.rows(), run.weights()
    assert (run.record["format_version"], run.record["status"]) == (1, "interrupted")

    agent = load(name)
    actions = agent.predict(observations_for(name))
    assert actions == pytest.approx(np.array(expected["actions"]), abs=1e-4)
    assert agent.evaluate()["eval_return_mean"] == pytest.approx(expected["eval_return_mean"], 1e-3)
    if scores := run.values("eval_return_mean"):
        best = load(f"{name}/checkpoints/best.pt")
        assert best.evaluate()["eval_return_mean"] == pytest.approx(max(scores), 1e-3)

    outcome = cli(f"resume run_dir={name}")
    assert outcome.result["metrics"]["global_step"] == 96
    assert (run.record["status"], run.record["exact"]) == ("finished", False)
    (doubt,) = run.record["resumes"][0]["inexact_because"]  # so its envs and weights are all there
    assert "rounding may differ with" in doubt
    assert "rl-runner '0.1.0' ->" in doubt
    assert [resume["global_step"] for resume in run.record["resumes"]] == [STOP]
    assert run.rows()[: len(rows)] == rows
    assert run.weights() != weights
