"""A baseline and an ablation in one command: an `algo.*` key applies to those that have it."""

import json
import sys
from pathlib import Path

import pytest

from rl_runner.cli.hydra.compose import Request
from rl_runner.cli.hydra.own_keys import with_own_keys
from rl_runner.config.train_config import Origin
from tests.analysis.synthetic import read_table
from tests.sweeps.live_sweep import in_this_process, runs_in
from tests.sweeps.test_job_planning import order_of  # noqa: F401

OURS = """
from dataclasses import dataclass

from rl_runner import Controller
from rl_runner.algorithms import A2C, setting


@dataclass(frozen=True, kw_only=True)
class Settings(A2C.settings_class):
    penalty: float = setting(0.5, "a weight")


class Ours(A2C):
    settings_class = Settings


class Steady(Controller):
    def __init__(self, torque=0.0):
        self.torque = torque

    def act(self, observation):
        return [self.torque]


class Open(Steady):
    def __init__(self, **anything):
        self.torque = 0.0
"""
SMALL = "env.id=Pendulum-v1 algo.hidden_sizes=[4] compile=false"


@pytest.fixture(autouse=True)
def ours(workdir, monkeypatch):
    (workdir / "ours.py").write_text(OURS)
    monkeypatch.syspath_prepend(workdir)
    yield
    sys.modules.pop("ours", None)


def split(names, **keys):
    requests = [
        Request("train", {"algo": {"name": name, **keys}}, Origin(), scenario={"algo.tau.x": "1"})
        for name in names
    ]
    own, remarks = with_own_keys(requests)
    return [(set(each.keys["algo"]) - {"name"}, set(each.scenario)) for each in own], remarks


def test_a_key_goes_to_those_that_have_it_and_the_sweep_says_so():
    own, remarks = split(["sac", "ppo", "random", "ours:Steady"], tau=1, gamma=1, torque=1)
    assert own == [
        ({"tau", "gamma"}, {"algo.tau.x"}),
        ({"gamma"}, set()),
        (set(), set()),
        ({"torque"}, set()),
    ]
    assert remarks == [
        "algo.tau applies to sac, and not to ppo, random, ours:Steady.",
        "algo.gamma applies to sac, ppo, and not to random, ours:Steady.",
        "algo.torque applies to ours:Steady, and not to sac, ppo, random.",
    ]


def test_auto_has_the_shipped_algorithms_keys_and_a_constructor_may_take_any():
    own, _ = split(["auto", "ours:Open"], tau=1, penalty=1)
    assert [keys for keys, _ in own] == [{"tau"}, {"tau", "penalty"}]


@pytest.mark.usefixtures("idle_driver")
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("algo=a2c,ours:Ours algo.penalti=1,2", "of a2c or ours:Ours. Did you mean algo.penalty"),
        pytest.param("algo=a2c,ppo algo.zzz=1", "algo.zzz is not", marks=pytest.mark.slow),
        pytest.param("algo=a2c algo.tau=0.1,1", "algo.tau is not", marks=pytest.mark.slow),
        pytest.param("algo=a2c,ours:Ours algo.penalty=x", "algo.penalty", marks=pytest.mark.slow),
    ],
)
def test_a_key_that_none_has_is_refused(cli, line, cause):
    assert cause in cli.refusal(f"-m env.id=Pendulum-v1 {line}")


@pytest.mark.slow
@pytest.mark.usefixtures("idle_driver")
def test_the_baseline_is_the_run_that_it_would_be_alone(order_of):  # noqa: F811
    line = "env=pendulum algo.gamma=0.9"
    (alone,) = order_of(f"-m algo=ppo {line}").jobs
    baseline, *others = order_of(f"-m algo=ppo,sac {line} algo.tau=0.1,1").jobs
    assert (baseline.name, baseline.config.to_keys()) == (alone.name, alone.config.to_keys())
    assert [job.config.algo_kwargs["tau"] for job in others] == [0.1, 1]


@pytest.mark.slow
def test_each_runs_once_is_reported_and_is_not_run_again(cli):
    line = f"-m algo=a2c,ours:Ours,random,ours:Steady {SMALL} algo.torque=0,1 run_dir=s"
    with in_this_process():
        first = cli.small(f"{line} algo.penalty=0.1,1")
        assert first.status == 0, first.stderr
        assert "algo.penalty applies to ours:Ours, and not to a2c, random, " in first.stderr
        assert {name.removesuffix("-seed0").lower() for name in runs_in("s")} == {
            "a2c-pendulum",
            "ours_ours-pendulum-penalty_0.1",
            "ours_ours-pendulum-penalty_1",
            "random-pendulum",
            "ours_steady-pendulum-torque_0",
            "ours_steady-pendulum-torque_1",
        }
        jobs = json.loads(Path("s/sweep.json").read_text())["jobs"]
        assert [job.get("learns") for job in jobs.values()] == [None] * 3 + [False] * 3
        rows = [(r["algo"], r["algo.penalty"], r["algo.torque"]) for r in read_table(Path("s"))]
        assert rows == [
            ("a2c", "unset", "unset"),
            ("ours:Ours", "0.1", "unset"),
            ("ours:Ours", "1.0", "unset"),
            ("ours:Steady", "unset", "0"),
            ("ours:Steady", "unset", "1"),
            ("random", "unset", "unset"),
        ]
        wider = cli.small(f"{line} algo.penalty=0.1,1,10")
        assert "Running 1 job (6 more finished already)" in wider.stderr
        assert "Running 0 jobs (7 more finished already)" in cli("resume run_dir=s").stderr
