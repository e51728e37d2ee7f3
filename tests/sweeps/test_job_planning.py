"""What is settled before the first job starts: checks, names and the launcher's settings."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from rl_runner.cli.commands import sweep as sweep_command
from rl_runner.experiment import compilation
from rl_runner.sweeps import launcher, slurm, sweep
from rl_runner.sweeps.following import Outcome

pytestmark = pytest.mark.usefixtures("idle_driver")

PAIR = "-m algo=td3 env=pendulum"


@pytest.fixture
def order_of(cli, monkeypatch):
    """What the launcher would be told to do."""
    orders = []

    def follow(driver, order, observer):
        jobs = list(map(order.task.channel.job, range(order.jobs)))
        orders.append(SimpleNamespace(jobs=jobs, overrides=order.launcher.overrides))
        return Outcome(order.jobs, order.jobs)

    def run(line):
        outcome = cli.small(line)
        assert outcome.status == 0, outcome.stderr
        return orders.pop()

    monkeypatch.setattr(sweep, "follow", follow)
    return run


def settings_of(order):
    words = [word.lstrip("+").partition("=") for word in order.overrides]
    return {key.removeprefix("hydra.launcher."): value for key, _, value in words}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"{PAIR} algo.gamma=1,2", "algo.gamma"),
        (f"{PAIR} seed=1,-1", "seed"),
        ("-m algo=td3 env.id=Pendulum-v1,Pendulun-v1", "Pendulun"),
        ("-m algo=td3,tdd3 env=pendulum", "tdd3"),
        ("-m algo=td3,sac env=cartpole", "No job of this sweep can run"),
        (f"{PAIR} run_dir=a,b", "one folder"),
        (f"{PAIR} 'algo.gamma=interval(0,1)'", "needs a tuner"),
        (f"{PAIR} 'seed=range(0)'", "no jobs"),
        (f"{PAIR} 'seed=range(1000)' 'log_interval=range(1000)'", "1,000,000 jobs"),
        (f"{PAIR} 'hydra.sweep.dir=${{nowhere}}'", "nowhere"),
        (f"{PAIR} hydra.launcher.n_jobs=0", "n_jobs"),
        ("algo=td3 env=pendulum hydra/launcher=submitit_slurm", "Add -m"),
    ],
)
def test_one_bad_job_refuses_the_sweep_before_any_runs(cli, line, cause):
    assert cause in cli.refusal(line)


def test_folders_are_named_by_what_varies_and_not_by_position(order_of, workdir):
    order = order_of(f"{PAIR} algo.tau=0.1 algo.hidden_sizes=[8],[8,8] env.g=9.5,1 run_dir=study")
    folders = {
        (*job.config.algo_kwargs["hidden_sizes"], job.config.env_kwargs["g"]): job.config.run_dir
        for job in order.jobs
    }
    assert folders == {
        (8, 9.5): f"{workdir}/study/td3-pendulum-hidden_sizes_8-g_9.5-seed0",
        (8, 1): f"{workdir}/study/td3-pendulum-hidden_sizes_8-g_1-seed0",
        (8, 8, 9.5): f"{workdir}/study/td3-pendulum-hidden_sizes_8_8-g_9.5-seed0",
        (8, 8, 1): f"{workdir}/study/td3-pendulum-hidden_sizes_8_8-g_1-seed0",
    }


@pytest.mark.parametrize(("gravity", "expected"), [("9", [9, 9, 9]), ("${seed}", [1, 2, 3])])
def test_each_job_has_its_own_seed_and_what_follows_from_it(order_of, gravity, expected):
    configs = [job.config for job in order_of(f"{PAIR} seed=1,2,3 env.g={gravity}").jobs]
    assert [config.seed for config in configs] == [1, 2, 3]
    assert [config.env_kwargs["g"] for config in configs] == expected


@pytest.mark.usefixtures("sweep_envs")
def test_values_that_read_alike_get_plain_names_of_their_own(order_of):
    order = order_of("""-m algo=a2c env.id=sweep_envs:Gated "env.gate='a b','a/b',A_B" seed=1,2""")
    names = {Path(job.config.run_dir).name.lower() for job in order.jobs}
    assert len(names) == 6
    assert all(re.fullmatch(r"a2c-gated-gate_a_b-\w{6}-seed[12]", name) for name in names)


@pytest.mark.parametrize(
    ("cores", "gigabytes", "line", "n_jobs"),
    [
        (8, 100, "", "8"),
        (8, 100, "threads=3", "2"),
        (8, 100, "num_envs=4 env_workers=4", "2"),
        (8, 1.7, "", "3"),
        (1, 0.1, "threads=2", "1"),
        (8, 100, "hydra.launcher.n_jobs=5", "5"),
    ],
)
def test_as_many_jobs_run_as_cores_and_memory_allow(
    order_of, monkeypatch, cores, gigabytes, line, n_jobs
):
    memory = SimpleNamespace(available=gigabytes * 1e9)
    monkeypatch.setattr(launcher, "available_cores", lambda: cores)
    monkeypatch.setattr(launcher, "memory_limit", lambda: 1e12)
    monkeypatch.setattr(launcher.psutil, "virtual_memory", lambda: memory)
    assert settings_of(order_of(f"{PAIR} 'seed=range(9)' {line}"))["n_jobs"] == n_jobs


def test_slurm_jobs_ask_for_what_they_need_and_resuming_remembers_the_launcher(order_of):
    cluster = "hydra/launcher=submitit_slurm hydra.launcher.timeout_min=3"
    first = settings_of(order_of(f"{PAIR} threads=4 device=cuda {cluster} run_dir=study"))
    expected = {"cpus_per_task": "4", "gpus_per_node": "1", "signal_delay_s": "60"}
    assert first.items() >= expected.items()
    assert int(first["max_num_timeout"]) > 0
    assert first["additional_parameters.requeue"] == "True"

    again = settings_of(order_of("mode=resume run_dir=study hydra.launcher.max_num_timeout=0"))
    assert again == first | {"max_num_timeout": "0"}


def test_only_jobs_that_this_launch_gave_to_slurm_are_cancelled(workdir, monkeypatch):
    commands = []
    monkeypatch.setattr(slurm, "_output_of", lambda *command: commands.append(command))
    (workdir / ".submitit" / "7_0").mkdir(parents=True)
    queues = [slurm.SlurmQueue(workdir, is_used) for is_used in (True, False)]
    for name in ("12_0", "12_1"):
        (workdir / ".submitit" / name).mkdir()
    for queue in queues:
        queue.cancel_pending()
    assert commands == [("scancel", "--state=PENDING", "12")]


def test_checking_many_variants_shows_progress_and_rehearses_none(cli, order_of, monkeypatch):
    monkeypatch.setattr(sweep_command, "_SECONDS_BETWEEN_LINES", 0)
    monkeypatch.setattr(compilation, "_rehearse", lambda *_: pytest.fail("it rehearsed"))
    outcome = cli(f"{PAIR} algo.tau=0.1,0.2,0.3")
    assert outcome.status == 0, outcome.stderr
    assert "Checked 2 of 3 jobs" in outcome.stderr
