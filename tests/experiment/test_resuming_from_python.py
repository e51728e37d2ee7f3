"""Stopping, resuming and extending from Python."""

import signal
from dataclasses import replace

import numpy as np
import pytest
import torch

from rl_runner import DQN, Callback, InputError, load, train
from rl_runner.storage.folder import RunFolder
from tests.conftest import RunFiles
from tests.experiment.interruptions import files_of, outcome_of, signal_at, train_until, walk_config


def weights_of(agent):
    return {name: t.numpy().tobytes() for name, t in agent.algorithm.policy.state_dict().items()}


def test_learn_after_a_ctrl_c_goes_on_in_the_same_folder(workdir, straight):
    agent = DQN(walk_config("dqn", None))
    with signal_at(44, signal.SIGINT), pytest.raises(KeyboardInterrupt):
        agent.learn()
    assert torch.load(agent.save("so_far.pt"))["global_step"] == 44
    result = agent.learn()
    assert list((workdir / "outputs").iterdir()) == [result.run_dir]
    assert outcome_of(RunFiles(result.run_dir)) == straight
    assert weights_of(agent) == straight["weights"]


@pytest.mark.parametrize("make", [lambda: load("run"), lambda: DQN(walk_config("dqn", "run"))])
def test_a_new_agent_resumes_reports_and_extends(stopped, straight, make):
    result = make().learn()
    assert outcome_of(stopped) == straight
    before, agent = files_of(stopped), make()
    assert agent.learn() == result
    assert (files_of(stopped), weights_of(agent)) == (before, straight["weights"])
    agent = make()
    assert agent.learn(total_timesteps=120).metrics["global_step"] == 120
    assert agent.config.total_timesteps == stopped.config["total_timesteps"] == 120
    assert weights_of(agent) == stopped.weights()


def test_a_refused_learn_leaves_the_agent_as_it_was(stopped):
    agent = load("run")
    with RunFolder("run").lock(), pytest.raises(InputError, match="in use"):
        agent.learn(total_timesteps=120)
    assert weights_of(agent) == stopped.weights()
    assert agent.config.total_timesteps == 96


def test_what_cannot_go_on_is_refused(stopped):
    config = walk_config("dqn", "run")
    with pytest.raises(InputError, match="seed: 0 -> 1"):
        DQN(replace(config, seed=1))
    with pytest.raises(InputError, match="only a policy"):
        load("run/checkpoints/best.pt").learn()
    with pytest.raises(InputError, match="extends a run"):
        DQN(replace(config, run_dir="new")).learn(total_timesteps=120)


def test_a_run_that_a_callback_ended_is_finished_and_can_be_extended(workdir):
    class Enough(Callback):
        def on_eval_end(self, progress, result):
            progress.request_stop("good enough")

    assert train(walk_config("dqn", "run"), [Enough()]).metrics["global_step"] == 32
    assert train(walk_config("dqn", "run")).metrics["global_step"] == 32
    assert load("run").learn(total_timesteps=100).metrics["global_step"] == 100


@pytest.mark.slow
def test_callbacks_draw_from_the_global_generators_as_if_there_had_been_no_stop(workdir):
    class Draw(Callback):
        def __init__(self):
            self.drawn = []

        def on_update_end(self, progress, result):
            self.drawn.append((np.random.random(), torch.rand(()).item()))

    whole, parts = Draw(), Draw()
    train(walk_config("dqn", "straight"), [whole])
    with signal_at(52), pytest.raises(SystemExit):
        train(walk_config("dqn", "run"), [parts])
    assert 0 < len(parts.drawn) < len(whole.drawn)
    train(walk_config("dqn", "run"), [parts])
    assert parts.drawn == whole.drawn


def test_an_inexact_resume_warns(workdir):
    train_until(walk_config("dqn", "run", env_id="tests.experiment.stateful_envs:Unrepeatable"), 52)
    with pytest.warns(UserWarning, match="not exact"):
        load("run").learn()
