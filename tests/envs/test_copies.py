"""Copies of an env are kept apart or refused, and what they share harmlessly is let be."""

import csv
import shlex
from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import ClassVar

import pytest

from rl_runner import InputError, RunError, TrainConfig, load, train
from rl_runner.envs.checks import copies, rivals
from rl_runner.envs.restoring.outside import Outside
from rl_runner.experiment.checks import probing
from rl_runner.experiment.planning import make_plan
from tests.conftest import RunFiles
from tests.envs import sharing_envs
from tests.envs.odd_envs import Licensed
from tests.envs.sharing_envs import Harmless, Ramp, Ticks, Twenty
from tests.experiment.interruptions import ROOT, train_through, train_until, walk_config
from tests.manual import example

pytestmark = [pytest.mark.usefixtures("workdir"), pytest.mark.filterwarnings("error::UserWarning")]

ENVS = "tests.envs.sharing_envs"


def config(name=None, **fields):
    env_id = f"{ENVS}:{name}" if name else TrainConfig.env_id
    usual = {"env_kwargs": {}, "total_timesteps": 96, "eval_interval": 48, "eval_max_steps": 50}
    return walk_config("a2c", "run", env_id=env_id, **usual | fields)


def returns_of(run):
    return set(run.values("episode_return")), set(run.values("eval_return_mean"))


@pytest.mark.parametrize(
    ("name", "shared"),
    [
        ("DefaultClock", "clock.*now"),
        ("ClassClock", "clock.now"),
        ("OnOneBoard", "sharing_envs.BOARD"),
        ("OnWallTime", "OnWallTime.time"),
        ("NoisyDefaultClock", "clock.*now"),
        ("InOneArray", "InOneArray.array"),
        ("InOneFile", "something outside Python"),
    ],
)
def test_copies_that_change_each_others_play_are_refused_with_what_they_share(
    workdir, name, shared
):
    with pytest.raises(InputError, match=f"(?s)share .*{shared}.*num_envs=1 eval_interval=0"):
        train(config(name))
    assert list(workdir.iterdir()) == []


def test_one_env_that_evaluations_would_cut_short_is_refused():
    with pytest.raises(InputError, match=r"evaluation changes training\.\n.*with eval_interval=0"):
        train(config("DefaultClock", num_envs=1))
    run = train_through(config("DefaultClock", num_envs=1, eval_interval=0))
    assert returns_of(run) == ({20}, {20})


def test_an_evaluation_env_may_not_set_what_training_reads():
    with pytest.raises(InputError, match=r"share SettingItsClass\.wage"):
        train(config("SettingItsClass", env_kwargs={"evaluation": {"wage": 2.0}}))


def test_one_object_that_is_handed_to_every_copy_is_refused():
    clock = Ticks()
    with pytest.raises(InputError, match=r"share .*clock.*\.now"):
        train(config(), env=lambda: Twenty(clock))
    with pytest.raises(InputError, match=r"share .*clock\.now"):
        train(config(num_envs=1), env=Twenty(clock), eval_env=Twenty(clock))


def test_a_dict_among_the_arguments_is_copied_for_each():
    def make(ticks):
        clock = Ticks()
        clock.__dict__ = ticks
        return Twenty(clock)

    result = train(config(env_kwargs={"ticks": {"now": 0}}), env=make)
    assert returns_of(RunFiles(result.run_dir)) == ({20}, {20})


def test_copies_that_clash_inside_a_vector_env_are_refused():
    with pytest.raises(InputError, match=r"share .*clock.*\.now"):
        train(config("synced", eval_interval=0))


@pytest.mark.slow
def test_workers_keep_copies_apart_unless_they_share_a_file(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    with pytest.raises(InputError, match="env_workers=4"):
        train(config("DefaultClock", env_workers=2))
    with pytest.raises(InputError, match="outside Python"):
        train(config("InOneFile", num_envs=2, env_workers=2))
    run = train_through(config("DefaultClock", num_envs=2, env_workers=2))
    assert returns_of(run) == ({20}, {20})


def test_evaluation_opens_such_copies_one_after_another(cli):
    train(config("DefaultClock", num_envs=1, eval_interval=0))
    assert cli.evaluate("run_dir=run num_envs=4 eval_episodes=6")["eval_return_mean"] == 20


@pytest.mark.slow
def test_evaluation_does_the_same_with_a_simulator_that_allows_one_instance(cli):
    train(replace(config(num_envs=1, eval_interval=0), env_id="tests.envs.odd_envs:Licensed"))
    assert cli.evaluate("run_dir=run num_envs=2") == cli.evaluate("run_dir=run")
    assert not Licensed.is_open


@pytest.mark.parametrize(
    ("name", "shared"), [("LateTreasure", "TREASURE"), ("LateInOneFile", "outside Python")]
)
def test_what_shows_only_late_is_found_at_the_first_evaluation(monkeypatch, name, shared):
    monkeypatch.setattr(copies, "_GLANCE", copies._GLANCE._replace(steps=5))
    with pytest.raises(RunError, match=f"at step 48: Copies .* share .*{shared}"):
        train(config(name))


def test_an_evaluation_whose_copies_turn_out_to_clash_is_played_again(monkeypatch):
    monkeypatch.setattr(copies, "_GLANCE", copies._GLANCE._replace(steps=5))
    train(config("Twenty", eval_interval=0))
    # Side by side, the first copy's reset takes the treasure before the second's last step.
    assert load("run").evaluate(8, env=sharing_envs.LateTreasure)["eval_return_mean"] == 21


@pytest.mark.parametrize(
    "name", ["Harmless", "TossingACoin", "NoisyAndLogging", "TakingTurns", "ChangingSides", "Ramp"]
)
def test_what_does_not_change_the_play_raises_no_alarm(name):
    assert returns_of(train_through(config(name))) == ({20}, {20})


def test_the_trials_leave_no_trace_in_what_is_shared():
    def traces():
        dice = sharing_envs.DICE.bit_generator.state
        return Harmless.steps, len(sharing_envs.LOG), dice

    plan = make_plan(config("Harmless"))
    before = traces()
    assert copies.find_sharing(plan.recipe("training"), plan.recipe("evaluation")) is None
    assert traces() == before


class LoadsLate(Twenty):
    prices: ClassVar = {}
    wage, is_loaded = 0.0, False

    def pay(self):
        if self.clock.now < 3:
            return 1.0
        if not LoadsLate.is_loaded:
            LoadsLate.prices["bonus"], LoadsLate.wage, LoadsLate.is_loaded = 0.5, 0.5, True
        return self.prices.get("bonus", 0) + self.wage


WAGES = {}


@cache
def load_wages():
    WAGES["late"] = 1.0


class LoadsThroughACache(Twenty):
    def pay(self):
        return 1.0 if self.clock.now < 3 else load_wages() or WAGES.get("late", 0)


class LoadsInACachedMethod(Twenty):
    wage = 0.0

    @classmethod
    @cache
    def load(cls):
        cls.wage = 1.0

    def pay(self):
        return 1.0 if self.clock.now < 3 else self.load() or self.wage


@pytest.mark.parametrize("name", ["LoadsLate", "LoadsThroughACache", "LoadsInACachedMethod"])
def test_the_trials_do_not_undo_what_is_loaded_only_once(name):
    run = train_through(replace(config(), env_id=f"{__name__}:{name}"))
    assert returns_of(run) == ({20}, {20})


def test_evaluation_does_not_repeat_the_trial_that_planning_made(monkeypatch):
    monkeypatch.setattr(copies, "find_sharing", None)  # planning has its own name for it
    assert returns_of(train_through(config("Twenty"))) == ({20}, {20})


def test_the_rows_of_a_data_set_are_not_read():
    class Market(Twenty):
        rows = tuple({"open": day, "close": day} for day in range(5_000))
        board: ClassVar = [0] * 5_000

    outside = Outside(Market())
    outside.start_watching()
    Market.rows[0]["open"] = Market.board[0] = 1
    assert list(outside.changes()) == ["Market.board"]


def test_a_run_that_began_before_there_was_a_check_goes_on(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(probing, "look_for_a_clash", lambda *_: rivals.Rivalry())
        train_until(config("DefaultClock"), 24)
    with pytest.warns(UserWarning, match="Copies of .* share|not exact") as caught:
        load("run").learn()
    assert any("share" in str(warning.message) for warning in caught)
    assert RunFiles("run").values("eval_return_mean") == [20, 20]


@pytest.mark.parametrize(
    ("name", "lost"),
    [
        ("Ramp", "Ramp.episodes"),
        pytest.param("RampInItsModule", "sharing_envs.NUMBERS", marks=pytest.mark.slow),
        ("SavedRamp", None),
    ],
)
def test_a_curriculum_outside_the_env_is_restored_or_named(name, lost):
    train_until(config(name, num_envs=1), 60)
    Ramp.episodes = 0  # as in a new process
    with pytest.warns(UserWarning, match="not exact") if lost else nullcontext():
        (resume,) = train_through(config(name, num_envs=1)).record["resumes"]
    assert [lost in reason for reason in resume["inexact_because"]] == [True] * bool(lost)


class Diary(sharing_envs.Twenty):
    def __init__(self, file: Path):
        super().__init__()
        self.file = file
        file.write_text("")

    def pay(self):
        self.file.write_text(self.file.read_text() + ".")
        return 1.0


def test_each_copy_can_have_a_file_that_nothing_writes_over():
    own = replace(config(num_envs=2), env_id=f"{__name__}:Diary", env_kwargs={"file": "{copy}"})
    train_until(own, 60)
    assert train_through(own).record["exact"]

    def sizes(role):
        return sorted(file.stat().st_size for file in Path().glob(f"{role}-*"))

    # A resume plays the steps before it again. Two copies play in each of two evaluations,
    # in random play, and in the policy's replay after that.
    assert (sizes("training-0"), sizes("training-1")) == ([30, 48], [30, 48])
    assert [size for size in sizes("evaluation") if size] == [20] * 8


@pytest.mark.slow
def test_the_manuals_monitor_keeps_every_episode(cli):
    pytest.importorskip("stable_baselines3")
    words = shlex.split(example("own-envs", "Monitor", "sh").replace("\\\n", ""))[3:]
    run = cli.train("", *words, "total_timesteps=400", "algo.num_steps=100", "algo.update_epochs=1")
    files = list(Path("monitors").glob("training-*"))
    rows = [row for file in files for row in csv.DictReader(file.read_text().splitlines()[1:])]
    assert len(files) == 4
    assert sorted(float(row["r"]) for row in rows) == sorted(run.values("episode_return"))
