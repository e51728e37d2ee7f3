"""A fault ends the run with its cause and step, and the last good checkpoint stays."""

import errno
import os
import resource
from contextlib import contextmanager

import numpy as np
import pytest
import torch

from rl_runner import DQN, Callback
from rl_runner.errors import RunError
from tests.conftest import RunFiles
from tests.experiment.interruptions import at_step, outcome_of, train_through, walk_config
from tests.quick import named
from tests.resume.envs import Walk


@contextmanager
def spoiled(after_step, spoil, role="training"):
    """From the step after `after_step`, `spoil` gets each outcome of one env, as a list."""
    step, victims, armed = Walk.step, [], []

    def spoiled_step(env, action):
        outcome = list(step(env, action))
        if armed and env.role == role:
            victims.append(env)
            if env in victims[1:2]:
                spoil(outcome)
        return tuple(outcome)

    with pytest.MonkeyPatch.context() as patch, at_step(after_step, lambda: armed.append(True)):
        patch.setattr(Walk, "step", spoiled_step)
        yield


def nan_reward(outcome):
    outcome[1] = float("nan")


def infinite_reward(outcome):
    outcome[1] = float("inf")


def nan_observation(outcome):
    outcome[0][1] = np.nan


def crash(outcome):
    raise ZeroDivisionError("the simulator broke")


def leave(outcome):
    raise SystemExit("the simulator left")


def check_failed(outcome, step, cause, saved):
    run = RunFiles("run")
    assert (outcome.status, outcome.stdout) == (1, "")
    assert f"at step {step}: {cause}" in outcome.stderr
    assert f"checkpoint of step {saved} stays" in outcome.stderr
    assert run.record["status"] == "failed"
    assert run.record["reason"].startswith(f"at step {step}: {cause}")
    assert run.checkpoint()["global_step"] == saved
    assert not list(run.path.rglob("*.partial"))


def mended():
    return outcome_of(train_through(walk_config("dqn", "run", checkpoint_interval=20)))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (nan_reward, "env 1 gave a reward of nan"),
        pytest.param(infinite_reward, "env 1 gave a reward of inf", marks=pytest.mark.slow),
        (nan_observation, "env 1 gave nan in observation[1]"),
        (crash, "ZeroDivisionError: the simulator broke"),
    ],
)
def test_a_fault_in_a_training_env(cli, experiment, straight, spoil, cause):
    with spoiled(48, spoil):
        outcome = cli(f"{experiment} checkpoint_interval=20")
    check_failed(outcome, 52, cause, saved=40)
    assert ("Traceback" in outcome.stderr) == ("in crash" in outcome.stderr) == (spoil is crash)
    assert mended() == straight


def test_an_env_that_exits_does_not_leave_the_run_marked_as_running(workdir):
    with spoiled(48, leave), pytest.raises(SystemExit):
        train_through(walk_config("dqn", "run"))
    record = RunFiles("run").record
    assert record["status"] == "failed"
    assert record["reason"] == "at step 52: SystemExit: the simulator left"


@pytest.mark.parametrize(
    ("spoil", "cause"),
    named(
        [(nan_reward, "the evaluation env gave a reward of nan"), (crash, "ZeroDivisionError")],
        quick=[(crash, "ZeroDivisionError")],
    ),
)
def test_a_fault_in_an_evaluation_env_costs_no_training(cli, experiment, straight, spoil, cause):
    with spoiled(48, spoil, "evaluation"):
        outcome = cli(f"{experiment} checkpoint_interval=20")
    check_failed(outcome, 60, cause, saved=60)
    assert mended() == straight


def test_a_loss_that_is_not_finite(cli, experiment):
    def vast_reward(outcome):
        outcome[1] = 1e30

    settings = "algo.loss=mse algo.batch_size=200 algo.normalize_rewards=false"
    with spoiled(40, vast_reward):
        outcome = cli(f"{experiment} checkpoint_interval=40 {settings}")
    check_failed(outcome, 48, "loss is inf: training diverged", saved=40)
    assert all(
        weights.isfinite().all() for weights in RunFiles("run").checkpoint()["policy"].values()
    )


@pytest.mark.parametrize("step", [40, 60], ids=["before a save", "before an evaluation"])
def test_weights_that_are_not_finite_reach_no_checkpoint(workdir, step):
    agent = DQN(walk_config("dqn", "run", checkpoint_interval=20))

    class Diverge(Callback):
        def on_update_end(self, progress, result):
            if progress.global_step == step:
                agent.algorithm.optimizer.weights.fill_(torch.nan)

    with pytest.raises(RunError, match=f"at step {step}: the weights .* NaN"):
        agent.learn([Diverge()])
    run = RunFiles("run")
    assert run.checkpoint()["global_step"] == step - 20
    assert run.rows("eval_return_mean")[-1]["global_step"] == 32


def test_a_checkpoint_that_does_not_fit(cli, experiment, straight):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        with at_step(64, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))):
            outcome = cli(f"{experiment} checkpoint_interval=20")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    check_failed(outcome, 80, "the disk is full", saved=60)
    assert "Traceback" not in outcome.stderr
    assert mended() == straight


def test_a_disk_too_full_for_a_new_run_json(cli, experiment, straight, monkeypatch):
    def no_room(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, at_step(64, lambda: patch.setattr(os, "fsync", no_room)):
        outcome = cli(f"{experiment} checkpoint_interval=20")
    check_failed(outcome, 80, "the disk is full", saved=60)
    assert "Traceback" not in outcome.stderr
    assert mended() == straight
