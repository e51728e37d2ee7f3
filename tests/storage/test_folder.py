"""What a run leaves on disk."""

import re
import shutil
import sys
from datetime import datetime
from importlib import metadata

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rl_runner import load, load_config, train
from rl_runner.storage import paths

TD3 = "algo=td3 env=pendulum env.max_episode_steps=10 algo.learning_starts=10"


@pytest.fixture
def run(cli):
    return cli.train(f"{TD3} seed=2 log_interval=20 eval_interval=15")


def test_its_name_and_files(run, workdir):
    assert run.path.parent == workdir / "outputs"
    assert re.fullmatch(r"td3-pendulum-seed2-\d{8}-\d{6}-[0-9a-f]{4}", run.path.name)
    names = {"config.yaml", "run.json", "metrics.jsonl", "run.log", "checkpoints", "tensorboard"}
    assert {path.name for path in run.path.iterdir()} - {".lock"} == names
    assert {path.name for path in (run.path / "checkpoints").iterdir()} == {"last.pt", "best.pt"}
    assert (run.path / "run.log").read_text().count("evaluation return") == 3


def test_config_yaml_holds_the_values_used_and_not_the_place(run):
    config = run.config
    assert not config.keys() & {"mode", "run_dir", "output_dir", "hydra", "preset"}
    assert (config["seed"], config["device"], config["threads"]) == (2, "cpu", 1)
    assert config["env"] == {"id": "Pendulum-v1", "max_episode_steps": 10}
    assert config["algo"]["policy_delay"] == 2


def test_run_json(run):
    record = run.record
    assert (record["format_version"], record["status"]) == (3, "finished")
    assert record["global_step"] == 40
    assert record["metrics"]["eval_return_mean"] == run.values("eval_return_mean")[-1]
    assert datetime.fromisoformat(record["started_at"]) <= datetime.fromisoformat(
        record["ended_at"]
    )
    for library in ("rl-runner", "torch", "gymnasium"):
        assert record["versions"][library] == metadata.version(library)


def test_run_json_has_the_commit_of_the_current_folder(cli, process):
    author = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
    process("git", "init")
    process(
        "git", *author, "commit", "--allow-empty", "--no-verify", "--no-gpg-sign", "-m", "Start"
    )
    assert cli.train(TD3).record["git_commit"] == process("git", "rev-parse", "HEAD").stdout.strip()


def test_metrics_are_flat_rows_in_order(run):
    def steps(metric):
        return [row["global_step"] for row in run.rows(metric)]

    assert len(run.rows()) == len((run.path / "metrics.jsonl").read_text().splitlines())
    assert {type(value) for row in run.rows() for value in row.values()} == {int, float}
    assert steps("global_step") == sorted(steps("global_step"))
    assert steps("episode_return") == steps("episode_length") == [10, 20, 30, 40]
    for metric in ("eval_return_mean", "eval_return_std", "eval_length_mean", "eval_episodes"):
        assert steps(metric) == [15, 30, 40]
    for metric in ("steps_per_second", "critic_loss", "actor_loss", "target_q_mean"):
        assert steps(metric) == [20, 40]
    assert run.values("total_gradient_steps") == [10, 30]


def test_an_on_policy_run_finishes_its_rollout_and_reports_the_true_count(cli):
    run = cli.train("algo=a2c env=cartpole num_envs=3 algo.num_steps=5 total_timesteps=16")
    assert run.record["global_step"] == run.checkpoint()["global_step"] == 30
    assert run.config["total_timesteps"] == 16


def test_tensorboards_own_reader_finds_every_metric(run):
    events = EventAccumulator(str(run.path / "tensorboard")).Reload()
    metrics = {name for row in run.rows() for name in row} - {"global_step", "wall_time"}
    assert set(events.Tags()["scalars"]) == metrics
    for metric in metrics:
        scalars = events.Scalars(metric)
        assert [item.step for item in scalars] == [row["global_step"] for row in run.rows(metric)]
        assert [item.value for item in scalars] == pytest.approx(run.values(metric))


def test_a_run_needs_no_tensorboard(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    run = cli.train(TD3)
    assert run.record["status"] == "finished"
    assert not (run.path / "tensorboard").exists()


def test_a_moved_folder_evaluates_and_loads(cli, run, workdir):
    score = run.values("eval_return_mean")[-1]
    shutil.move(run.path, workdir / "archive")
    assert cli.evaluate("run_dir=archive")["eval_return_mean"] == score
    assert load("archive").evaluate()["eval_return_mean"] == score
    assert not run.path.exists()


def test_eight_runs_started_in_one_second_get_eight_folders(monkeypatch, workdir):
    class StoppedClock(datetime):
        @classmethod
        def now(cls, tz=None):
            return cls(2030, 1, 1, tzinfo=tz)

    # Even the random endings of the names repeat.
    endings = (f"{number // 3:04x}" for number in range(1000))
    monkeypatch.setattr(paths, "datetime", StoppedClock)
    monkeypatch.setattr(paths.secrets, "token_hex", lambda _: next(endings))
    config = load_config(*f"{TD3} total_timesteps=1 eval_episodes=1 output_dir=burst".split())
    folders = {train(config).run_dir for _ in range(8)}
    assert all("-20300101-000000-" in path.name for path in folders)
    assert len(folders) == len(list((workdir / "burst").iterdir())) == 8
