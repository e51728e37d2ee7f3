"""Before a run, its config is resolved once and each env is made alone, and as one of a pair."""

import io
from collections import Counter

import pytest

from rl_runner import TrainConfig
from rl_runner.config.settings import Settings
from rl_runner.experiment.planning import make_plan
from tests.resume.envs import Walk


@pytest.mark.parametrize(
    ("evaluation", "roles"),
    [
        ({}, ["training", "training", "training"]),
        ({"role": "evaluation"}, ["training", "evaluation", "evaluation", "training"]),
    ],
)
def test_a_plan_does_nothing_twice(monkeypatch, evaluation, roles):
    env_kwargs = {"evaluation": evaluation}
    config = TrainConfig(
        algo="dqn",
        env_id="tests.resume.envs:Walk",
        env_kwargs=env_kwargs,
        compile=False,
        preset="paper",
    )
    # In a list, the trial of the pair would take back what it added.
    built, closed, check = Counter(), io.StringIO(), Settings.__post_init__
    monkeypatch.setattr(Walk, "close", lambda env: print(env.role, file=closed))
    monkeypatch.setattr(
        Settings, "__post_init__", lambda self: (built.update([type(self).__name__]), check(self))
    )
    plan = make_plan(config)
    # One config with the settings filled in, and one with the machine's decisions.
    assert built == {"TrainConfig": 2, "DQNSettings": 1}
    assert closed.getvalue().split() == roles
    assert plan.settings.to_mapping() == plan.config.algo_kwargs
    assert plan.env.actions.counts == (3,)
