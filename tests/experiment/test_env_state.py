"""Envs that save themselves, curricula, and what an evaluation decides."""

import pytest

from rl_runner import Callback, load
from rl_runner.envs.restoring import tracking
from rl_runner.errors import RunError
from tests.envs.odd_envs import Endless
from tests.experiment.interruptions import outcome_of, train_through, train_until, walk_config
from tests.quick import named

pytestmark = pytest.mark.usefixtures("workdir")

ENVS = "tests.envs.odd_envs"


def assert_exact(stops, **fields):
    straight = train_through(walk_config("dqn", "straight", **fields))
    for stop in stops:
        train_until(walk_config("dqn", "run", **fields), stop)
    Endless.steps = 0
    run = train_through(walk_config("dqn", "run", **fields))
    assert [resume["inexact_because"] for resume in run.record["resumes"]] == [[]] * len(stops)
    assert (run.weights(), outcome_of(run)["rows"]) == (
        straight.weights(),
        outcome_of(straight)["rows"],
    )
    return run


def wrapped(*classes, **kwargs):
    stack = {"class": "gymnasium.wrappers:FrameStackObservation", "kwargs": {"stack_size": 3}}
    custom = [*({"class": name} for name in classes), stack]
    evaluation = {"role": "evaluation", "wrappers": {"custom": [stack]}}
    return {"wrappers": {"custom": custom}, "evaluation": evaluation, **kwargs}


@pytest.mark.parametrize("limit", named([None, 7], quick=[7]))
def test_an_env_that_saves_itself_is_exact_under_any_wrappers_with_no_replay(limit):
    env_kwargs = wrapped("gymnasium.wrappers:NormalizeReward", max_episode_steps=limit)
    assert_exact([20, 52], env_id=f"{ENVS}:Endless", env_kwargs=env_kwargs)
    assert Endless.steps == 96 - 52 + 2  # and two to check the env


@pytest.mark.slow
def test_a_wrapper_that_saves_itself_is_exact_over_an_env_that_is_replayed(monkeypatch):
    monkeypatch.setattr(tracking, "_LEAST_STEPS_IN_A_STRETCH", 1)
    assert_exact([40, 70], num_envs=1, env_kwargs=wrapped(f"{ENVS}:Visits"))


class Curriculum(Callback):
    def on_collect_end(self, progress, result):
        if progress.global_step % 3 == 0:
            progress.set_env_attr("level", progress.global_step // 10)

    def on_eval_end(self, progress, result):
        progress.set_env_attr("level", -1)


CURRICULUM = {
    "env_id": f"{ENVS}:Levelled",
    "callbacks": [{"class": f"{__name__}:Curriculum"}],
    "log_info": ["level"],
}


@pytest.mark.parametrize(("workers", "stretch"), named([(2, 500), (0, 1)], quick=[(0, 1)]))
def test_a_curriculum_survives_a_resume(monkeypatch, workers, stretch):
    monkeypatch.setattr(tracking, "_LEAST_STEPS_IN_A_STRETCH", stretch)
    run = assert_exact([76], env_workers=workers, num_envs=2, **CURRICULUM)
    assert len(set(run.values("info_level"))) >= 3
    assert set(run.values("eval_info_level_mean")) == {0}


def test_what_is_set_after_the_last_step_holds_when_the_run_is_extended():
    run = train_through(
        walk_config(
            "a2c",
            "run",
            {"num_steps": 50},
            total_timesteps=50,
            num_envs=1,
            eval_interval=0,
            **CURRICULUM,
        )
    )
    load("run").learn(total_timesteps=100)
    assert run.values("info_level")[-1] == -1


def test_an_attribute_that_no_layer_has_is_named():
    with pytest.raises(RunError, match="neither the env nor a wrapper has the attribute level"):
        train_through(walk_config("dqn", "run", callbacks=CURRICULUM["callbacks"]))


LINE = (
    f"algo=dqn env.id={ENVS}:Levelled eval_interval=8 eval_episodes=6 total_timesteps=64 "
    "preset=paper algo.learning_starts=8 algo.learning_rate=0.1 algo.train_frequency=1"
)


def test_a_run_stops_at_the_first_evaluation_that_reaches_its_goal(cli):
    rows = cli.train(f"{LINE} success_key=won").rows("eval_success_rate")
    best = max(rows, key=lambda row: row["eval_success_rate"])
    assert 8 < best["global_step"] < 64
    run = cli.train(f"{LINE} success_key=won stop_at.eval_success_rate={best['eval_success_rate']}")
    assert (run.record["status"], run.record["global_step"]) == ("finished", best["global_step"])
    assert run.record["reason"].startswith("eval_success_rate reached")


@pytest.mark.parametrize(
    ("best_by", "choose"),
    named(
        [("eval_success_rate", max), ("-eval_return_mean", min)], quick=[("-eval_return_mean", min)]
    ),
)
def test_any_metric_chooses_the_best_policy(cli, best_by, choose):
    run, name = cli.train(f"{LINE} success_key=won best_by={best_by}"), best_by.lstrip("-")
    assert len(set(run.values(name))) > 1
    assert run.checkpoint("best")["metrics"][name] == choose(run.values(name))


@pytest.mark.slow
def test_a_metric_that_cannot_come_is_refused_and_one_that_does_not_is_named(cli):
    assert "Did you mean eval_return_mean?" in cli.refusal(f"{LINE} stop_at.eval_return=1")
    assert "must be a number" in cli.refusal(f"{LINE} stop_at.eval_return_mean=high")
    assert "log_info" in cli.refusal(f"{LINE} best_by=eval_info_level_mean")
    assert (
        "warning: The evaluation has no eval_success_rate"
        in cli.small(f"{LINE} success_key=wno").stderr
    )
