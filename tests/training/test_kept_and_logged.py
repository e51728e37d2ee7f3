"""`progress.log`, and `keep_checkpoints`."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from rl_runner import Callback, RunError, load, train
from tests.conftest import RunFiles
from tests.experiment.interruptions import outcome_of, train_through, train_until, walk_config

pytestmark = pytest.mark.usefixtures("workdir")


class Measuring(Callback):
    def on_eval_end(self, progress, result):
        progress.log(
            {"twice": np.float32(2 * progress.global_step), "none": torch.tensor(torch.nan)}
        )

    def on_log(self, progress, row):
        if "twice" in row:
            progress.log({"half": row["twice"] / 4})


def test_a_callbacks_numbers_become_rows_and_results_and_resume_exactly():
    config = walk_config("ppo", "straight", callbacks=[{"class": f"{__name__}:Measuring"}])
    straight = train_through(config)
    assert [(row["global_step"], row["twice"]) for row in straight.rows("twice")] == [
        (n, 2 * n) for n in (32, 60, 92, 96)
    ]
    assert (straight.values("half"), straight.values("none")) == ([16, 30, 46, 48], [])
    assert straight.record["metrics"]["twice"] == 192
    train_until(replace(config, run_dir="stopped"), 64)
    assert outcome_of(train_through(replace(config, run_dir="stopped"))) == outcome_of(straight)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        *(
            ({name: 1}, f"logs {name} already")
            for name in ("loss", "epsilon", "eval_mine", "wall_time")
        ),
        (3, "takes a dict of numbers by name"),
        ({"mine": torch.ones(2)}, r"mine is of the shape \[2\]"),
        ({"mine": "high"}, "must be one number"),
    ],
)
def test_what_cannot_be_logged_is_named(row, message):
    callback = type(
        "Mine", (Callback,), {"on_eval_end": lambda _, progress, result: progress.log(row)}
    )
    with pytest.raises(RunError, match=message):
        train(walk_config("dqn", "run"), [callback()])


def test_every_evaluations_policy_is_kept_and_gives_its_score_again(cli):
    run = RunFiles(train(walk_config("sac", "run", keep_checkpoints=True)).run_dir)
    scores = {row["global_step"]: row["eval_return_mean"] for row in run.rows("eval_return_mean")}
    assert len(set(scores.values())) == 4
    assert {
        step: cli.evaluate(f"run_dir=run checkpoint={step}")["eval_return_mean"] for step in scores
    } == scores
    assert load("run/checkpoints/60.pt").evaluate()["eval_return_mean"] == scores[60]
    assert "It has 32, 60, 92, 96." in cli.refusal("eval run_dir=run checkpoint=61")


def test_none_is_kept_unless_asked_for(cli):
    train(walk_config("ppo", "run"))
    assert "keep_checkpoints=true does that" in cli.refusal("eval run_dir=run checkpoint=60")


def test_a_resume_drops_the_policies_from_after_its_checkpoint(cli):
    run = train_until(walk_config("ppo", "run", keep_checkpoints=True), 40)
    folder = run.path / "checkpoints"
    (folder / "60.pt").write_bytes((folder / "32.pt").read_bytes())  # as if it had been killed
    assert cli("resume run_dir=run keep_checkpoints=false").status == 0
    assert {file.name for file in folder.iterdir()} == {"32.pt", "best.pt", "last.pt"}
