"""`algo=auto` and the working defaults in sweeps and studies."""

from pathlib import Path

import pytest

from rl_runner.experiment.checks import glancing
from rl_runner.storage.study_file import read_study
from tests.analysis.synthetic import read_table
from tests.sweeps.live_sweep import runs_in
from tests.sweeps.test_job_planning import order_of  # noqa: F401

SHIFT = "env.id=tests.experiment.glanced_envs:Shift"


@pytest.mark.usefixtures("idle_driver")
def test_each_job_resolves_as_alone_from_one_glance_at_each_env(cli, order_of, monkeypatch):  # noqa: F811
    seen, glance = [], glancing._glance
    monkeypatch.setattr(glancing, "_glance", lambda *args: seen.append(1) or glance(*args))
    jobs = order_of(f"-m algo=ppo,dqn {SHIFT} env.lengths=[70],[190] seed=1,2").jobs
    assert (len(jobs), len(seen)) == (8, 2)
    for config in (job.config for job in jobs if job.config.seed == 1):
        line = f"algo={config.algo} {SHIFT} env.lengths={config.env_kwargs['lengths']}"
        assert cli.resolve(f"{line} total_timesteps=40")["algo"] == config.to_keys()["algo"]


@pytest.mark.slow
def test_auto_stays_apart_from_the_algorithm_that_it_chooses(cli, monkeypatch, pytestconfig):
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath))
    name = cli.resolve(SHIFT)["algo"]["name"]
    line = f"-m algo=auto,{name} {SHIFT} hydra.launcher.n_jobs=1 compile=false run_dir=sweep"
    assert f"algo=auto chose {name}" in cli.small(line).stderr
    runs = runs_in("sweep")
    assert set(runs) == {"auto-shift-seed0", f"{name}-shift-seed0"}
    assert runs["auto-shift-seed0"].config == runs[f"{name}-shift-seed0"].config | {"label": "auto"}
    assert "Running 0 jobs (2 more finished already)" in cli.small(line).stderr
    summary = read_table(Path("sweep"))
    assert [(row["label"], row["algo"]) for row in summary] == [("auto", name), (name, name)]


@pytest.mark.slow
def test_a_study_chooses_an_algorithm_that_has_the_searched_keys(
    cli, workdir, monkeypatch, pytestconfig
):
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath))
    line = f"mode=tune {SHIFT} algo.tau=0.5,1 seed=1 tune.trials=1 tune.test_seeds=[] run_dir=study"
    assert "since algo.tau is set" in cli.small(line).stderr
    untuned = cli.resolve(f"algo=dqn {SHIFT} total_timesteps=40")["algo"]
    assert read_study(workdir / "study").config["algo"] == untuned
    assert cli.small(line).status == 0
    assert cli("resume run_dir=study").status == 0
