"""A sweep is stopped in three ways, one after the other, and ends as a straight one does."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from tests.analysis.synthetic import read_table
from tests.sweeps.live_sweep import GATED, runs_in, started, statuses_in, wait_for, weights_in

pytestmark = [
    pytest.mark.usefixtures("sweep_envs"),
    pytest.mark.skipif(sys.platform != "linux", reason="needs sessions and process groups"),
]

LINE = f"-m {GATED} env.gate=a,b,c seed=1,2 checkpoint_interval=30 hydra.launcher.n_jobs=2"


@pytest.mark.slow
def test_ctrl_c_then_a_hangup_then_sigkill_change_nothing(cli, workdir):
    def statuses():
        return {name[-7:]: status for name, status in statuses_in("study").items()}

    def saved_steps():
        runs = [run for name, run in sorted(runs_in("study").items()) if "gate_b" in name]
        assert [run.checkpoint()["global_step"] for run in runs] == [
            run.record["global_step"] for run in runs
        ]
        return [run.record["global_step"] for run in runs]

    half_way = {"a-seed1": "finished", "a-seed2": "finished"}
    stopped = half_way | {"b-seed1": "interrupted", "b-seed2": "interrupted"}
    (workdir / "hold-b").touch()

    with started(f"{LINE} run_dir=study") as sweep:
        sweep.wait_for(lambda: len(sweep.held()) == 2)
        os.killpg(sweep.pid, signal.SIGINT)
        outcome = sweep.outcome()
        assert sweep.processes() == []
    assert outcome.status == 128 + signal.SIGINT
    assert "mode=resume run_dir=study" in outcome.stderr
    assert "Traceback" not in outcome.stderr
    assert statuses() == stopped
    first = saved_steps()
    assert min(first) >= 20

    with started("mode=resume run_dir=study") as sweep:
        sweep.wait_for(lambda: len(sweep.held()) == 4)
        assert "in use" in cli.refusal("mode=resume run_dir=study")
        os.killpg(sweep.pid, signal.SIGHUP)
        outcome = sweep.outcome()
        assert sweep.processes() == []
    assert outcome.status == 128 + signal.SIGHUP
    assert statuses() == stopped
    assert all(now > before for now, before in zip(saved_steps(), first, strict=True))

    with started(f"{LINE} run_dir=study") as sweep:
        sweep.wait_for(lambda: len(sweep.held()) == 6)
        os.killpg(sweep.pid, signal.SIGKILL)
        wait_for(lambda: not sweep.processes())
    assert statuses() == half_way | {"b-seed1": "running", "b-seed2": "running"}

    (workdir / "hold-b").unlink()
    assert len(cli("mode=resume run_dir=study").results) == 6
    assert len(cli(f"{LINE} run_dir=straight").results) == 6
    assert weights_in("study") == weights_in("straight")
    means = [[row["mean"] for row in read_table(workdir / name)] for name in ("study", "straight")]
    assert means[0] == means[1]
    assert len(means[0]) == 3


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "status"), [("none", "interrupted"), ("hang_in_c", "running")])
def test_sigterm_to_the_main_process_ends_every_job_even_one_that_hangs(workdir, fault, status):
    (workdir / "hold-a").touch()
    with started(f"-m {GATED} env.gate=a env.fault={fault} run_dir=study") as sweep:
        sweep.wait_for(lambda: sweep.held() or (workdir / "hanging").exists())
        os.kill(sweep.pid, signal.SIGTERM)
        assert sweep.outcome(90).status == 128 + signal.SIGTERM
        assert sweep.processes() == []
    assert list(statuses_in("study").values()) == [status]


@pytest.mark.slow
def test_a_sweep_goes_on_when_its_pipe_closes(workdir):
    command = [sys.executable, "-m", "rl_runner", "-m", *GATED.split(), "seed=1,2", "run_dir=study"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as sweep:
        sweep.stdout.readline()
        sweep.stdout.close()
    assert (sweep.returncode, list(statuses_in("study").values())) == (0, ["finished"] * 2)


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["main process", "driver", "worker"])
def test_jobs_never_outlive_a_killed_process_of_their_sweep(workdir, victim):
    (workdir / "hold-a").touch()
    with started(f"{LINE} run_dir=study") as sweep:
        sweep.wait_for(lambda: len(sweep.held()) == 2)
        job = psutil.Process(int(sweep.held()[0].name.rpartition("-")[2]))
        worker, driver, main = job.parents()[:3]
        assert main.pid == sweep.pid
        {"main process": main, "driver": driver, "worker": worker}[victim].kill()
        wait_for(lambda: not sweep.processes())
        outcome = sweep.outcome()
    assert list(statuses_in("study").values()) == ["interrupted"] * 2
    assert victim == "main process" or (outcome.status, "launcher failed" in outcome.stderr) == (
        1,
        True,
    )
