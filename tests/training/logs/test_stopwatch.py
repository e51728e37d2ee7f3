"""The shares of time, by a clock that moves only where the test says so."""

from types import SimpleNamespace

import pytest

from rl_runner.envs.groups.stepping import PlainEnvs
from rl_runner.evaluation.evaluator import Evaluator
from rl_runner.training import collector
from rl_runner.training.behaviours import Exploring
from rl_runner.training.logs import stopwatch
from rl_runner.training.trainers import Trainer
from tests.experiment.interruptions import train_through, walk_config


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    for module in (collector, stopwatch):
        monkeypatch.setattr(module, "perf_counter", lambda: clock.now)
    return clock


def test_each_part_is_charged_its_own_time(workdir, monkeypatch, clock):
    spent = dict.fromkeys(("env", "learning", "evaluation", "acting"), 0)

    def charge(owner, method, part, seconds):
        def slower(*arguments, **keywords):
            clock.now += seconds
            spent[part] += seconds
            return original(*arguments, **keywords)

        original = getattr(owner, method)
        monkeypatch.setattr(owner, method, slower)

    charge(PlainEnvs, "step", "env", 1)
    charge(Exploring, "play", "acting", 2)
    charge(Trainer, "updates", "learning", 5)
    charge(Evaluator, "evaluate", "evaluation", 7)
    run = train_through(walk_config("dqn", "run"))
    assert all(spent.values())
    expected = {part: spent[part] / clock.now for part in ("env", "learning", "evaluation")}
    assert run.record["time_shares"] == pytest.approx(expected, abs=1e-4)


def test_an_evaluation_counts_while_it_lasts_and_a_tensor_env_has_no_share(clock):
    envs = SimpleNamespace(tensor_env=object())
    watch = stopwatch.Stopwatch(SimpleNamespace(envs=envs, seconds_in_envs=0))
    clock.now = 1
    with watch.evaluating():
        clock.now = 4
        assert watch.shares() == {"learning": 0, "evaluation": 0.75}
