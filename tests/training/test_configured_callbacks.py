"""Callbacks that the config names, their state, and `on_log`."""

import io
from collections import deque

import numpy as np
import pytest
import torch

from rl_runner import Callback, load, train
from rl_runner.system.own_state import restored, stored
from tests.conftest import RunFiles
from tests.experiment.interruptions import outcome_of, train_through, train_until, walk_config
from tests.manual import example

pytestmark = pytest.mark.usefixtures("workdir")


class Forgetful(Callback):
    def __init__(self, factor):
        self.factor, self.calls = factor, 0

    def on_update_end(self, progress, result):
        self.calls += 1
        with torch.no_grad():
            next(progress.algorithm.network.parameters()).mul_(self.factor**self.calls)


class Shrinking(Forgetful):
    def state_dict(self):
        return {"calls": np.int64(self.calls)}

    def load_state_dict(self, state):
        self.calls = int(state["calls"])


class Unsaveable(Shrinking):
    def state_dict(self):
        return {"calls": [object()]}


def config(name, run_dir="run"):
    return walk_config(
        "dqn", run_dir, callbacks=[{"class": f"{__name__}:{name}", "kwargs": {"factor": 0.99}}]
    )


def test_a_callback_with_state_resumes_exactly():
    straight = train_through(config("Shrinking", "straight"))
    train_until(config("Shrinking"), 52)
    run = train_through(config("Shrinking"))
    assert (run.record["exact"], outcome_of(run)) == (True, outcome_of(straight))
    assert run.weights() != train_through(walk_config("dqn", "plain")).weights()


def test_one_without_makes_the_resume_inexact():
    train_until(config("Forgetful"), 52)
    with pytest.warns(UserWarning, match=r"not exact: Forgetful\.calls starts afresh"):
        train(config("Forgetful"))


def test_a_state_that_cannot_be_saved_costs_no_checkpoint():
    with pytest.warns(UserWarning, match=r"state_dict\(\)\['calls'\]\[0\] is a object"):
        assert train_until(config("Unsaveable"), 52).checkpoint()["global_step"] == 52
    with pytest.warns(UserWarning, match="no state of the callback Unsaveable|is not saved"):
        assert not train_through(config("Unsaveable")).record["exact"]


def test_one_that_was_passed_in_python_is_saved_too_and_missed():
    train(walk_config("dqn", "run"), [first := Shrinking(0.99)])
    load("run").learn([second := Shrinking(0.99)], total_timesteps=100)
    assert second.calls == first.calls + 1
    with pytest.warns(UserWarning, match="Shrinking was not given again"):
        load("run").learn(total_timesteps=104)


@pytest.mark.slow
def test_one_that_was_passed_and_has_no_state_dict_counts_if_it_can_steer_the_run():
    class Watcher(Callback):
        calls = 0

        def on_update_end(self, progress, result):
            self.calls += 1

    def doubts():
        return RunFiles("run").record["resumes"][-1]["inexact_because"]

    train(walk_config("dqn", "run"), [first := Forgetful(0.99), Watcher()])
    load("run").learn([first], total_timesteps=100)
    assert not [doubt for doubt in doubts() if "Watcher" in doubt or "afresh" in doubt]
    with pytest.warns(UserWarning, match=r"Forgetful\.calls starts afresh"):
        load("run").learn([Forgetful(0.99)], total_timesteps=104)
    with pytest.warns(UserWarning, match="Forgetful was not given again"):
        load("run").learn(total_timesteps=108)


def test_on_log_gets_every_row_and_progress_has_the_config():
    class Rows(Callback, list):
        def on_log(self, progress, row):
            assert progress.config.algo_kwargs["batch_size"] == 8
            assert "tau" in progress.config.algo_kwargs  # which nobody set
            self.append(dict(row))
            row.clear()

    result = train(walk_config("dqn", "run"), [rows := Rows()])
    assert rows == RunFiles(result.run_dir).rows()


def test_the_manuals_callback_runs_from_the_command_line(cli, module):
    module("my_hooks", example("callbacks", "class StopWhenSolved"))
    hook = "callbacks=[{class: 'my_hooks:StopWhenSolved', kwargs: {goal: 1}}]"
    run = cli.train("algo=dqn env=cartpole eval_interval=8", hook)
    assert (run.record["reason"], run.record["global_step"]) == ("solved", 8)
    for wrong, cause in {
        hook.replace("goal", "gaol"): "StopWhenSolved takes goal",
        "callbacks=[{class: 'os:mkdir', kwargs: {path: x}}]": "subclass of rl_runner's Callback",
        "callbacks=[my_hooks:StopWhenSolved]": "callbacks must be a list, each item a mapping",
    }.items():
        assert cause in cli.refusal("algo=dqn env=cartpole", wrong)


def test_a_state_comes_back_through_a_checkpoint_with_its_types():
    state = {
        (1, "a"): [
            np.arange(6, dtype=np.uint8).reshape(2, 3),
            np.float32(0.1),
            torch.ones(2),
            b"\xff",
        ],
        "more": ({1}, frozenset(), deque([2**100], 3), None, ("array", "text"), np.zeros(0)),
    }
    torch.save(stored(state, "state"), file := io.BytesIO())
    assert repr(restored(torch.load(io.BytesIO(file.getvalue()), weights_only=True))) == repr(state)
