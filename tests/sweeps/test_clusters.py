"""What only a cluster or several GPUs would show, against stand-ins for them."""

import pickle
import sys
from contextlib import ExitStack
from types import SimpleNamespace

import cloudpickle
import pytest
import submitit
import torch

from rl_runner.cli.hydra import launchers as hydra_launchers
from rl_runner.sweeps import sweep
from rl_runner.sweeps.channel import Channel
from rl_runner.sweeps.following import Outcome
from rl_runner.sweeps.job import least_used_gpu

SLURM = "-m algo=td3 env=pendulum hydra/launcher=submitit_slurm"


@pytest.fixture
def arrays(cli, monkeypatch, idle_driver):
    """Gives what a sweep hands to submitit: for each array, its settings and its jobs' pickles."""
    submitted = []

    class Executor:
        def __init__(self, **arguments):
            self.settings = arguments

        def update_parameters(self, **settings):
            self.settings |= settings

        def map_array(self, function, *columns):
            jobs = [(function, *row) for row in zip(*columns, strict=True)]
            submitted.append(SimpleNamespace(jobs=jobs, **self.settings))
            return [SimpleNamespace(results=lambda: [SimpleNamespace(return_value=0)])] * len(jobs)

    def follow(driver, order, observer):
        pickle.loads(pickle.dumps(order.launcher)).launch(order.task, order.jobs)
        return Outcome(order.jobs, order.jobs)

    def submit(line):
        outcome = cli.small(f"{SLURM} {line}")
        assert outcome.status == 0, outcome.stderr
        return submitted

    monkeypatch.setattr(submitit, "AutoExecutor", Executor)
    monkeypatch.setattr(sweep, "follow", follow)
    return submit


@pytest.mark.parametrize(
    ("limit", "seeds"), [(4, 9), pytest.param(1000, 2001, marks=pytest.mark.slow)]
)
def test_a_large_sweep_becomes_several_arrays_of_small_jobs(arrays, monkeypatch, limit, seeds):
    monkeypatch.setattr(hydra_launchers, "LARGEST_ARRAY", limit)
    found = arrays(f"'seed=range({seeds})' hydra.launcher.array_parallelism=30")
    assert sorted(len(array.jobs) for array in found) == [1, limit, limit]
    assert {array.slurm_array_parallelism for array in found} == {10}
    overrides = sorted(job[1] for array in found for job in array.jobs)
    assert overrides == sorted([f"job={number}"] for number in range(seeds))
    assert b"Pendulum" not in (pickled := cloudpickle.dumps(found[0].jobs[0]))
    assert len(pickled) < 200_000


def test_srun_gets_the_cores_and_a_percent_sign_stays_text(arrays, workdir):
    (array,) = arrays("threads=4 run_dir=runs/50%j \"hydra.launcher.setup=['module load x']\"")
    assert array.slurm_setup == ["export SRUN_CPUS_PER_TASK=4", "module load x"]
    assert array.folder.startswith(str(workdir / "runs" / ".submitit-"))
    assert array.folder.count("%") == 1
    assert (workdir / "runs" / "50%j" / "sweep.json").is_file()


def test_local_jobs_are_spread_over_the_gpus(tmp_path, monkeypatch):
    chosen, channel = [], Channel(tmp_path, "token")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "set_device", chosen.append)
    with ExitStack() as stack:
        jobs = [stack.enter_context(ExitStack()) for _ in range(7)]
        for job in jobs[:6]:
            job.enter_context(least_used_gpu("cuda", channel))
        jobs[2].close()
        jobs[6].enter_context(least_used_gpu("cuda", channel))
        stack.enter_context(least_used_gpu("cuda:3", channel))
    assert chosen == [0, 1, 2, 3, 0, 1, 2]


def test_the_driver_reads_nothing_from_stdin_while_it_launches(process):
    """On Windows a read that is pending blocks the import of NumPy."""
    script = """
import io, os, pickle, sys, threading, time, types
from rl_runner.sweeps import driver

class Launcher:
    def launch(self, task, count):
        time.sleep(0.5)
        print(readers)

class Input(io.BytesIO):
    def read(self, *size):
        readers.add(threading.current_thread().name)
        return super().read(*size)

readers = set()
order = driver.Order(Launcher(), None, 0, os.getpid(), [])
sys.stdin = types.SimpleNamespace(buffer=Input(pickle.dumps(order)))
driver.drive()
"""
    assert process(sys.executable, "-c", script).stdout == "{'MainThread'}\n"
