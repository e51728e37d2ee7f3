"""Hydra's Optuna sweeper, which is no dependency: `pip install hydra-optuna-sweeper` runs this."""

import pytest
import yaml

from tests.sweeps.live_sweep import GATED, runs_in

pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")


@pytest.mark.slow
@pytest.mark.usefixtures("sweep_envs")
def test_a_study_finds_the_highest_last_return_and_outlasts_failed_trials(cli, workdir):
    tuner = "hydra/sweeper=optuna hydra/sweeper/sampler=grid hydra.sweeper.n_trials=100"
    outcome = cli(f"-m {GATED} {tuner} env.fault=none,raise seed=1,2,3 run_dir=study")
    assert outcome.status == 1
    assert "3 of 6 jobs did not finish" in outcome.stderr
    assert "mode=tune scores each trial over all the seeds" in outcome.stderr
    records = [run.record for run in runs_in("study").values()]
    scores = {r["metrics"]["eval_return_mean"] for r in records if r["status"] == "finished"}
    assert len(scores) == 3
    best = yaml.safe_load((workdir / "study" / "optimization_results.yaml").read_text())
    assert best["best_value"] == max(scores)
