"""A sweep's folder takes more seeds, and nothing that would be mistaken for its own jobs."""

import csv
import json
import shutil
from pathlib import Path

import pytest

from rl_runner.cli.main import main
from tests.conftest import SMALL_BUDGET
from tests.sweeps.live_sweep import in_this_process, runs_in

LINE = "-m algo=a2c env=cartpole algo.hidden_sizes=[8]"
BOTH = f"{LINE} algo.gamma=0.5,0.9"


def names(gamma, *seeds):
    return {f"a2c-cartpole-gamma_{gamma}-seed{seed}" for seed in seeds}


def files_of_runs():
    return {path: path.read_bytes() for path in Path("study").glob("a2c*/**/*") if path.is_file()}


@pytest.fixture(scope="module")
def finished_sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished") / "study"
    with in_this_process():
        assert main(f"{SMALL_BUDGET} {BOTH} seed=1 hydra.sweep.dir={folder}".split()) == 0
    return folder


@pytest.fixture(autouse=True)
def study(finished_sweep, workdir):
    return shutil.copytree(finished_sweep, workdir / "study")


@pytest.mark.usefixtures("idle_driver")
def test_the_same_command_runs_nothing_again(cli):
    before = files_of_runs()
    outcome = cli.small(f"{BOTH} seed=1 run_dir=study")
    assert "Running 0 jobs (2 more finished already)" in outcome.stderr
    assert {Path(result["run_dir"]).name for result in outcome.results} == set(runs_in("study"))
    assert files_of_runs() == before


@pytest.mark.slow
def test_seeds_are_added_by_resuming_or_by_a_command_and_keep_their_variants_name(cli, study):
    before = files_of_runs()
    assert len(cli("-m mode=resume run_dir=study seed=1,2").results) == 4
    assert set(runs_in(study)) == names(0.5, 1, 2) | names(0.9, 1, 2)

    outcome = cli.small(f"{LINE} algo.gamma=0.9 seed=2,3,3 run_dir=study")
    assert "Running 1 job (1 more finished already)" in outcome.stderr
    runs = runs_in(study)
    assert set(runs) == names(0.5, 1, 2) | names(0.9, 1, 2, 3)
    assert files_of_runs().items() >= before.items()
    with open(study / "report" / "summary.csv") as file:
        seeds = {row["algo.gamma"]: row["seeds"] for row in csv.DictReader(file)}
    assert seeds == {"0.5": "2", "0.9": "3"}
    alone = cli.train(f"{LINE.removeprefix('-m')} algo.gamma=0.9 seed=2")
    assert runs["a2c-cartpole-gamma_0.9-seed2"].weights() == alone.weights()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"{SMALL_BUDGET} {BOTH} seed=1 algo.learning_rate=0.5", "algo.learning_rate"),
        (f"{SMALL_BUDGET} {BOTH} seed=2 algo.learning_rate=0.5", "algo.learning_rate"),
        ("mode=resume algo.learning_rate=0.5", "algo.learning_rate"),
        ("mode=resume seed=-1", "seed"),
        ("-m mode=resume total_timesteps=100,200", "only seed may vary"),
        ("algo=a2c env=cartpole", "holds a sweep"),
    ],
)
@pytest.mark.usefixtures("idle_driver")
def test_another_config_is_refused(cli, study, line, cause):
    before = files_of_runs(), (study / "sweep.json").read_text()
    assert cause in cli.refusal(f"{line} run_dir=study")
    assert (files_of_runs(), (study / "sweep.json").read_text()) == before


@pytest.mark.usefixtures("idle_driver")
def test_a_run_is_no_folder_for_a_sweep(cli):
    assert "single run" in cli.refusal(f"{BOTH} run_dir=study/a2c-cartpole-gamma_0.5-seed1")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        ({"jobs": 3}, "damaged"),
        ({"jobs": {"a-seed1": {"preset": None}}}, "damaged"),
        ({"jobs": {"../a-seed1": {"config": {}, "preset": None}}}, "damaged"),
        ({"launcher": [1]}, "damaged"),
        ({"format_version": 1000}, "Upgrade"),
    ],
)
@pytest.mark.usefixtures("idle_driver")
def test_a_list_of_jobs_that_cannot_be_read_is_refused(cli, study, damage, cause):
    path = study / "sweep.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | damage))
    assert cause in cli.refusal("mode=resume run_dir=study")
