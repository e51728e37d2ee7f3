"""`mode=resume`, a repeated `train`, and what may change between sittings."""

import json
import shutil
from dataclasses import replace

import pytest
import torch
import yaml

from rl_runner.experiment.resuming import config_to_repeat, config_to_resume
from rl_runner.storage.folder import RunFolder
from tests.experiment.interruptions import (
    files_of,
    outcome_of,
    refusal_of,
    train_through,
    train_until,
    walk_config,
)
from tests.quick import named
from tests.tiny_envs import ALGORITHMS


def test_a_moved_folder_resumes_where_it_is(cli, stopped, straight, workdir):
    shutil.move("run", "moved")
    run = cli("mode=resume run_dir=moved").run
    assert list(workdir.iterdir()) == [run.path]
    assert outcome_of(run) == straight


def test_a_repeated_train_command_goes_on(cli, experiment, stopped, straight):
    outcome = cli(f"{experiment} threads=auto compile=auto device=auto")
    assert "from step 52" in outcome.stderr
    assert "Changed" not in outcome.stderr
    assert outcome_of(outcome.run) == straight


def test_a_finished_run_only_reports(cli, experiment, finished):
    before = files_of(finished)
    for line in (experiment, "resume run_dir=run"):
        outcome = cli(line)
        assert "finished already" in outcome.stderr
        assert outcome.result["metrics"] == finished.record["metrics"]
    assert files_of(finished) == before


@pytest.mark.parametrize("state", ["stopped", "finished"])
def test_another_config_for_the_folder_is_refused_with_the_difference(
    cli, experiment, request, state
):
    run = request.getfixturevalue(state)
    message = refusal_of(cli, run, f"{experiment} algo.gamma=0.5 total_timesteps=200")
    assert f"algo.gamma: {run.config['algo']['gamma']} -> 0.5" in message
    assert "total_timesteps: 96 -> 200" in message


@pytest.mark.parametrize(
    ("override", "named"),
    [
        ("algo.learning_rate=0.5", "algo.learning_rate: 0.01 -> 0.5"),
        pytest.param(
            "env.evaluation.note=1", "env.evaluation.note: unset -> 1", marks=pytest.mark.slow
        ),
        pytest.param("seed=1", "seed: 0 -> 1", marks=pytest.mark.slow),
        ("total_timesteps=60", "can only be raised"),
        ("checkpoint=best", "last.pt"),
        pytest.param("device=cuda:99", "device=cpu", marks=pytest.mark.slow),
    ],
)
def test_an_override_that_cannot_be_applied_is_refused(cli, stopped, override, named):
    assert named in refusal_of(cli, stopped, f"resume run_dir=run {override}")


def test_an_override_that_can_be_applied_is_announced_and_recorded(cli, stopped, straight):
    outcome = cli("resume run_dir=run eval_interval=40")
    assert "eval_interval: 30 -> 40" in outcome.stderr
    assert stopped.config["eval_interval"] == 40
    assert stopped.record["resumes"][0]["changes"] == {"eval_interval": "30 -> 40"}
    assert [row["global_step"] for row in stopped.rows("eval_return_mean")] == [32, 52, 80, 96]
    assert stopped.weights() == straight["weights"]


def test_an_edit_of_config_yaml_is_not_ignored(cli, stopped):
    config = stopped.config
    config["algo"]["learning_rate"] = 0.5
    (stopped.path / "config.yaml").write_text(yaml.safe_dump(config))
    assert "algo.learning_rate: 0.01 -> 0.5" in refusal_of(cli, stopped, "resume run_dir=run")


@pytest.mark.parametrize(
    ("line", "named"),
    [("", "run_dir=FOLDER"), ("run_dir=nowhere", "nowhere"), ("run_dir=.", "not a run's folder")],
)
def test_there_must_be_a_run_to_resume(cli, line, named):
    assert named in cli.refusal(f"resume {line}")


def test_an_extension_keeps_its_rows_intervals_and_schedules(cli, workdir):
    run = train_through(walk_config("dqn", "run", eval_interval=None, compile="auto"))
    rows, epsilon = run.rows(), run.values("epsilon")[-1]
    assert "total_timesteps: 96 -> 192" in cli("resume run_dir=run total_timesteps=192").stderr
    assert (run.record["status"], run.record["global_step"]) == ("finished", 192)
    assert run.rows()[: len(rows)] == rows
    assert (run.config["total_timesteps"], run.config["eval_interval"]) == (192, 9)
    later = [row for row in run.rows("epsilon") if row["global_step"] > 96]
    assert {row["epsilon"] for row in later} == {epsilon}
    assert all(0 < row["learning_rate"] <= 0.01 / 2 for row in later)
    # A new run of this length would be compiled.
    assert config_to_resume(RunFolder("run"), {"total_timesteps": 10**8}).compile is False


@pytest.mark.parametrize("algo", named(ALGORITHMS, quick=["rainbow"]))
def test_with_constant_schedules_an_extension_learns_as_the_longer_run(cli, algo):
    """Replay is sized by the budget here, so it has to grow. No paper's setting follows it."""
    constant = {
        "learning_rate_schedule": "constant",
        "clip_coef_schedule": "constant",
        "exploration_fraction": 0,
        "importance_exponent": 1,
        "buffer_capacity": 1000,
    }
    longer = walk_config(algo, "longer", {"robust_scaling": True}, preset="paper")
    settings = {key: constant.get(key, value) for key, value in longer.algo_kwargs.items()}
    longer = replace(longer, algo_kwargs=settings)
    train_through(replace(longer, run_dir="run", total_timesteps=48))
    extended = cli("resume run_dir=run total_timesteps=96").run
    assert extended.weights() == train_through(longer).weights()


def test_a_checkpoint_from_a_gpu_evaluates_and_resumes_on_a_cpu(
    cli, stopped, straight, monkeypatch
):
    checkpoint, path = stopped.checkpoint(), stopped.path / "checkpoints" / "last.pt"
    checkpoint["config"]["device"] = "cuda:99"
    (stopped.path / "config.yaml").write_text(yaml.safe_dump(checkpoint["config"]))
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:99")
        torch.save(checkpoint, path)
    with pytest.raises(RuntimeError, match="CUDA"):
        torch.load(path)
    assert cli.evaluate("run_dir=run")["eval_episodes"] == 2
    assert "device=cpu" in refusal_of(cli, stopped, "resume run_dir=run")
    assert "device: 'cuda:99' -> 'cpu'" in cli("resume run_dir=run device=cpu").stderr
    assert outcome_of(stopped) == straight


def test_a_compiled_run_that_moves_to_a_gpu_goes_on_eagerly(stopped):
    (stopped.path / "config.yaml").write_text(yaml.safe_dump(stopped.config | {"compile": True}))
    assert config_to_resume(RunFolder("run"), {}).compile is True
    assert config_to_resume(RunFolder("run"), {"device": "cuda"}).compile is False
    assert config_to_repeat(walk_config("dqn", "run", compile="auto")).compile is True
    assert (
        config_to_repeat(walk_config("dqn", "run", compile="auto", device="cuda")).compile is False
    )


@pytest.mark.parametrize("algo", named(["ppo", "dqn"], quick=["ppo"]))
def test_an_env_that_cannot_be_replayed_goes_on_from_a_fresh_episode(cli, algo):
    run = train_until(
        walk_config(algo, "run", env_id="tests.experiment.stateful_envs:Unrepeatable"), 52
    )
    assert run.record["exact"] is True
    outcome = cli("resume run_dir=run")
    assert outcome.result["metrics"]["global_step"] == 96
    assert "not exact: 4 of 4 envs" in outcome.stderr
    (resume,) = run.record["resumes"]
    assert (run.record["exact"], resume["exact"]) == (False, False)
    assert resume["restarted_envs"] == [0, 1, 2, 3]
    after = next(row for row in run.rows("episode_length") if row["global_step"] > 52)
    assert after["global_step"] == 52 + 4 * after["episode_length"]


def test_lost_rows_are_reported_and_the_rest_stays_readable(cli, stopped, straight):
    path = stopped.path / "metrics.jsonl"
    path.write_bytes(path.read_bytes()[:-30])
    assert "lost rows" in cli("resume run_dir=run").stderr
    assert json.loads(path.read_text().splitlines()[-1])["global_step"] == 96
    assert len(stopped.rows()) == len(straight["rows"]) - 1
    assert stopped.weights() == straight["weights"]
