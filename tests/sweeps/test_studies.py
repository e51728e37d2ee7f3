"""`mode=tune`. In `Dial` the score follows from one key, so every decision can be foreseen."""

import csv
import json
import os
import random
import shlex
import signal
from pathlib import Path
from statistics import median

import numpy as np
import pytest
import yaml

from rl_runner import load_results
from rl_runner.analysis.figures.search import explained_share
from rl_runner.config.search_space import Range
from rl_runner.registry import list_algorithm_specs
from tests.analysis.synthetic import read_table
from tests.manual import example
from tests.sweeps.live_sweep import runs_in, started

pytestmark = pytest.mark.usefixtures("sweep_envs")

DIAL = (
    "tune algo=a2c env.id=sweep_envs:Dial algo.hidden_sizes=[4] algo.num_steps=10 "
    "total_timesteps=40 eval_episodes=1 hydra.launcher.n_jobs=1"
)
SEARCH = f"{DIAL} 'env.angle=interval(0,1)' seed=1,2"


def trials_in(folder):
    with (Path(folder) / "trials.csv").open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
def test_a_study_prunes_by_the_median_and_tests_its_winner(cli, workdir):
    outcome = cli(f"{SEARCH} tune.trials=7 tune.test_seeds=[8,9] run_dir=s")
    assert outcome.status == 0, outcome.stderr
    trials = trials_in("s")
    scores = [-abs(float(trial["env.angle"]) - 0.3) for trial in trials]
    for number, trial in enumerate(trials):
        is_bad = number >= 3 and scores[number] < median(scores[:number])
        assert (trial["status"], trial["steps"]) == (
            ("pruned", "20") if is_bad else ("finished", "80")
        )
        assert (
            trial["score"] == ""
            if is_bad
            else float(trial["score"]) == pytest.approx(scores[number])
        )
    assert {trial["status"] for trial in trials} == {"finished", "pruned"}
    best = yaml.safe_load((workdir / "s" / "best.yaml").read_text())
    assert -abs(best["env"]["angle"] - 0.3) == max(scores)
    means = {row["label"]: float(row["mean"]) for row in read_table(workdir / "s")}
    assert means == pytest.approx({"tuned": max(scores), "untuned": -0.3})
    assert {run.config["seed"] for run in runs_in("s/test").values()} == {8, 9}
    assert (workdir / "s" / "report" / "search.pdf").exists()
    assert cli.train("--config s/best.yaml").values("eval_return_mean") == pytest.approx(
        [max(scores)]
    )

    assert load_results("s").scores().keys() == {"tuned", "untuned"}
    saved = sum(trial["status"] == "pruned" for trial in trials) * 60 / (7 * 80)
    assert f"saved {saved:.0%} of the steps" in outcome.stderr
    assert "only be raised" in cli.refusal("resume run_dir=s tune.trials=3")
    assert "not with algo" in cli.refusal("resume run_dir=s algo.gamma=0.5")
    assert "another study" in cli.refusal(f"{SEARCH} seed=1,3 run_dir=s")
    assert "holds a study" in cli.refusal("-m algo=ppo env=cartpole run_dir=s")


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_study_that_is_stopped_or_extended_equals_a_straight_one(cli, workdir, stop):
    line = f"{SEARCH} env.gate=g tune.test_seeds=[]"
    assert cli(f"{line} tune.trials=14 run_dir=straight").status == 0
    assert cli(f"{line} tune.trials=11 run_dir=s").status == 0
    finished = {path: path.stat().st_mtime_ns for path in workdir.glob("s/trials/*/*/run.json")}
    (workdir / "hold-g").touch()
    with started("resume run_dir=s tune.trials=14") as study:
        study.wait_for(study.held)
        os.killpg(study.pid, stop)
        assert study.outcome().status != 0
    (workdir / "hold-g").unlink()
    with (workdir / "s" / "journal.log").open("a") as journal:
        journal.write('{"op_code": 5, "worker')
    assert cli("resume run_dir=s").status == 0
    assert len(trials_in("s")) == 14
    assert trials_in("s") == trials_in("straight")
    assert finished == {path: path.stat().st_mtime_ns for path in finished}


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["hydra.launcher.n_jobs=2", "hydra/launcher=submitit_local"])
def test_trials_run_side_by_side_and_a_failed_one_is_not_scored(cli, launcher):
    line = DIAL.replace("hydra.launcher.n_jobs=1", launcher)
    outcome = cli(f"{line} env.fault=none,raise seed=1 tune.trials=5 tune.test_seeds=[] run_dir=s")
    assert (outcome.status, "the floor gave way" in outcome.stderr) == (1, True)
    assert [trial["trial"] for trial in trials_in("s")] == list("01234")
    found = {(t["env.fault"], t["status"], bool(t["score"])) for t in trials_in("s")}
    assert found == {("none", "finished", True), ("raise", "failed", False)}
    assert "Pruning saved" not in outcome.stderr


@pytest.mark.slow
def test_trials_that_a_passing_fault_broke_are_tried_again(cli, workdir):
    (workdir / "down").touch()
    memory = "algo.recurrent=lstm,gru algo.recurrent_size=4,8"
    outcome = cli(
        f"{DIAL} env.fault=if_down {memory} seed=1 tune.trials=2 tune.test_seeds=[] run_dir=s"
    )
    assert (outcome.status, [trial["status"] for trial in trials_in("s")]) == (1, ["failed"] * 2)
    (workdir / "down").unlink()
    assert cli("resume run_dir=s").status == 0
    assert [trial["status"] for trial in trials_in("s")] == ["finished"] * 2


def test_the_manuals_command_searches_what_a_users_algorithm_inherits_and_adds(
    cli, module, workdir
):
    module("my_method", example("tuning", "search_space"))
    words = shlex.split(example("tuning", "tune.trials=40", "sh").splitlines()[-1])[3:]
    small = "total_timesteps=20 eval_episodes=1 eval_max_steps=5 algo.hidden_sizes=[4] seed=1"
    words = [word for word in words if not word.startswith(("algo=", "seed="))]
    line = f"{shlex.join(words)} algo=my_method:MySAC {small} tune.trials=1 tune.test_seeds=[]"
    assert (outcome := cli(line)).status == 0, outcome.stderr
    space = json.loads((workdir / "tuned" / "study.json").read_text())["space"]
    assert {"algo.alpha", "algo.tau", "algo.learning_rate", "algo.weight_decay"} <= space.keys()
    assert "algo.hidden_sizes" not in space


@pytest.mark.parametrize("spec", list_algorithm_specs(), ids=lambda spec: spec.name)
def test_every_point_of_a_shipped_space_is_a_valid_setting(spec):
    generator, space = random.Random(0), spec.settings().search_space()
    for _ in range(100):
        point = {
            k: generator.choice(v[:2] if isinstance(v, Range) else v) for k, v in space.items()
        }
        settings = spec.settings.from_mapping(point)
        settings.require_fit(1)
        assert settings.learning_rate == point["learning_rate"]


@pytest.mark.usefixtures("idle_driver")
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("seed=1,1001", "must be fresh"),
        ("algo=ppo,a2c", "cannot search algo"),
        ("'algo.gamma=interval(0.5,2)'", "algo.gamma"),
        ("'algo.gamma=tag(log,interval(0,1))'", "above 0"),
        ("algo.gama=0.9,0.99", "gamma"),
        ("env.angel=1,2", "angel"),
        ("'seed=interval(1,5)'", "seed=1,2,3"),
        ("tune.trails=3", "trials"),
        ("'env.max_episode_steps=interval(2,9)'", "max_episode_steps"),
        ("'algo.gamma=tag(log,range(0.1,0.9,0.1))'", "drop the tag"),
    ],
)
def test_mistakes_are_named_before_a_trial_runs(cli, line, message):
    assert message in cli.refusal(f"{DIAL} {line}")


def test_keys_of_a_study_are_not_ignored_elsewhere(cli):
    assert "tune" in cli.refusal("algo=ppo env=cartpole tune.trials=3")


def test_importance_is_the_share_of_the_ranks_that_a_setting_explains():
    ranks = np.array([1.0, 2, 3, 4])
    assert explained_share(list("aabb"), ranks) == pytest.approx(1 - 0.5 / (5 / 3))
    assert explained_share(list("abba"), ranks) == 0
