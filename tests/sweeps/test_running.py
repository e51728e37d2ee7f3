"""`-m`: a run for each combination, in parallel, and a report at the end."""

import csv
import json
import os
import re
import shlex
import signal
import sys
from pathlib import Path

import psutil
import pytest

from tests.sweeps.live_sweep import GATED, runs_in, started, statuses_in, wait_for

pytestmark = pytest.mark.usefixtures("sweep_envs")
needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="jobs are forked on Linux only")


def test_pairs_that_fit_run_as_they_would_alone_and_the_others_are_listed(cli, workdir):
    line = "algo.learning_starts=30 algo.train_frequency=2 algo.hidden_sizes=[8]"
    outcome = cli.small(f"algo=dqn,td3 -m env=cartpole,pendulum {line} seed=1,2")
    (folder,) = (workdir / "outputs").iterdir()
    runs = runs_in(folder)
    assert set(runs) == {
        f"{pair}-seed{seed}" for pair in ("dqn-cartpole", "td3-pendulum") for seed in (1, 2)
    }
    assert sorted(result["run_dir"] for result in outcome.results) == sorted(
        str(run.path) for run in runs.values()
    )
    skipped = re.findall(r"Skipped 2 jobs: (\w+) cannot act in (\w+)", outcome.stderr)
    assert skipped == [("dqn", "Pendulum"), ("td3", "CartPole")]
    assert "preset td3_pendulum" in (folder / "td3-pendulum-seed1" / "run.log").read_text()
    assert [path.name for path in folder.glob(".*") if path.name != ".lock"] == []

    with open(folder / "report" / "summary.csv") as file:
        rows = [(row["algo"], row["seeds"]) for row in csv.DictReader(file)]
    assert rows == [("dqn", "2"), ("td3", "2")]
    assert re.search(r"td3 +Pendulum-v1", outcome.stderr)

    for algo, env in (("dqn", "cartpole"), ("td3", "pendulum")):
        job, alone = runs[f"{algo}-{env}-seed2"], cli.train(f"algo={algo} env={env} {line} seed=2")
        assert job.record["metrics"]["total_gradient_steps"] > 0
        assert job.config == alone.config
        assert job.weights() == alone.weights()


@needs_fork
@pytest.mark.slow
def test_failures_show_at_once_and_in_their_folders_and_spare_the_rest(workdir):
    reasons = {
        "raise": "RuntimeError: the floor gave way",
        "segfault": "SIGSEGV",
        "os_exit": "exited with 0",
        "sys_exit": "SystemExit",
    }
    line = (
        f"-m {GATED} env.gate=a env.fault=print,raise,segfault,os_exit,sys_exit,none "
        "hydra.launcher.n_jobs=2 run_dir=study"
    )
    (workdir / "hold-a").touch()
    with started(line) as sweep:
        sweep.wait_for(lambda: len(sweep.held()) == 2 and sweep.stderr.count("FAILED") == 4)
        (workdir / "hold-a").unlink()
        outcome = sweep.outcome()
        assert sweep.processes() == []

    assert outcome.status == 1
    assert "4 of 6 jobs did not finish" in outcome.stderr
    assert "chatter" not in outcome.stdout + outcome.stderr
    assert len([json.loads(line) for line in outcome.stdout.splitlines()]) == 2
    runs = {run.config["env"]["fault"]: run for run in runs_in("study").values()}
    for fault, reason in reasons.items():
        assert runs[fault].record["status"] == "failed"
        assert reason in runs[fault].record["reason"]
        assert reason in (runs[fault].path / "run.log").read_text()
        assert f"{runs[fault].path.name}: FAILED" in outcome.stderr
    assert "go_wrong" in (runs["segfault"].path / "run.log").read_text()
    assert "whose loky is LokyBackend" in (runs["print"].path / "run.log").read_text()
    for run in (runs["print"], runs["none"]):  # they ran side by side
        assert run.record["status"] == "finished"
        assert set(run.values("info_threads")) == {1}
        assert run.record["command"].endswith(shlex.join(shlex.split(line)))


@needs_fork
@pytest.mark.slow
def test_submitit_local_requeues_a_job_that_is_warned_and_outlasts_a_crash(cli, workdir):
    line = f"{GATED} env.gate=a"
    (workdir / "hold-a").touch()
    launcher = "hydra/launcher=submitit_local run_dir=study"
    with started(f"-m {line} env.fault=segfault,none {launcher}") as sweep:
        (held,) = sweep.wait_for(sweep.held)
        task = psutil.Process(int(held.name.rpartition("-")[2])).ppid()
        os.kill(task, signal.SIGUSR2)
        sweep.wait_for(lambda: len(sweep.held()) == 2)
        (workdir / "hold-a").unlink()
        outcome = sweep.outcome()
        wait_for(lambda: not sweep.processes())

    assert outcome.status == 1
    assert "launcher failed" not in outcome.stderr
    assert statuses_in("study") == {
        "a2c-gated-fault_segfault-seed0": "failed",
        "a2c-gated-fault_none-seed0": "finished",
    }
    run = runs_in("study")["a2c-gated-fault_none-seed0"]
    assert [0 < resume["global_step"] < 300 for resume in run.record["resumes"]] == [True]
    assert run.weights() == cli.train(line).weights()


def test_a_launcher_that_fails_is_reported_and_the_sweep_can_go_on(cli, monkeypatch):
    monkeypatch.setenv("PATH", "")  # so that there is no Slurm
    outcome = cli(f"-m {GATED} hydra/launcher=submitit_slurm run_dir=study")
    assert outcome.status == 1
    assert "The launcher failed" in outcome.stderr
    assert "srun" in outcome.stderr
    assert "mode=resume run_dir=study" in outcome.stderr
    assert Path("study/sweep.json").is_file()
