"""`-m`: a run for each combination."""

import re
from pathlib import Path

import pytest


def test_each_combination_gets_its_own_preset_folder_and_json_line(cli, run_files, workdir):
    outcome = cli.small("algo=td3,sac -m env=pendulum seed=1,2")
    runs = [run_files(result["run_dir"]) for result in outcome.results]
    jobs = [(run.config["algo"]["name"], run.config["seed"]) for run in runs]
    assert jobs == [("td3", 1), ("td3", 2), ("sac", 1), ("sac", 2)]
    assert re.findall(r"preset (\w+)", outcome.stderr) == [f"{algo}_pendulum" for algo, _ in jobs]
    (outputs,) = workdir.iterdir()
    (sweep,) = outputs.iterdir()
    assert outputs.name == "outputs"
    assert {run.path for run in runs} == {path for path in sweep.iterdir() if path.is_dir()}


def test_a_job_gives_the_weights_of_the_same_run_alone(cli, run_files):
    line = "algo=td3 env=pendulum algo.learning_starts=30"
    _, second = cli.small(f"-m {line} seed=1,2").results
    assert run_files(second["run_dir"]).weights() == cli.train(f"{line} seed=2").weights()


@pytest.mark.parametrize("key", ["run_dir", "hydra.sweep.dir"])
def test_jobs_go_in_the_named_folder_under_plain_names(cli, run_files, workdir, key):
    outcome = cli.small(f"-m algo=td3 env=pendulum algo.hidden_sizes=[8],[8,8] {key}=study")
    folders = [Path(result["run_dir"]) for result in outcome.results]
    assert [run_files(path).config["algo"]["hidden_sizes"] for path in folders] == [[8], [8, 8]]
    assert {path.parent for path in folders} == {workdir / "study"}
    assert not any(re.search("[=, ]", path.name) for path in folders)


def test_one_bad_job_refuses_the_sweep_before_any_runs(cli):
    assert "algo.gamma" in cli.refusal("-m algo=td3 env=pendulum total_timesteps=2 algo.gamma=1,2")


@pytest.mark.usefixtures("my_envs")
def test_a_failed_job_fails_the_sweep_but_not_the_next_job(cli, run_files, workdir):
    outcome = cli.small("-m algo=a2c env.id=my_envs:Fragile env.breaks=true,false run_dir=study")
    runs = [run_files(path.parent) for path in workdir.glob("study/*/run.json")]
    assert outcome.status == 1
    statuses = {run.config["env"]["breaks"]: run.record["status"] for run in runs}
    assert statuses == {True: "failed", False: "finished"}
