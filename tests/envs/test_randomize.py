"""`randomize`: what is drawn and when, exact resumes, and what is refused."""

from contextlib import closing

import numpy as np
import pytest

from rl_runner import Callback, TrainConfig, train
from rl_runner.envs.checks.randomized import try_ranges
from rl_runner.envs.groups.choosing import NO_INFO, batched_envs, take_step
from rl_runner.envs.groups.stepping import PlainEnvs
from rl_runner.envs.making.factory import recipe_for
from rl_runner.envs.making.scenario import scenario_for
from rl_runner.envs.restoring import tracking
from rl_runner.errors import InputError, RunError
from rl_runner.spaces import ObservationLayout
from tests.envs.varied_envs import Windy
from tests.experiment.interruptions import outcome_of, train_through, train_until, walk_config
from tests.quick import named

pytestmark = pytest.mark.usefixtures("workdir")

ENVS = "tests.envs.varied_envs"
RANGES = {"wind": [2, 4], "level": [1, 3]}
HINDSIGHT = {"algo_kwargs": {"her": "future"}}


def recipe_of(env, ranges, **fields):
    env_id = env if ":" in env or "-" in env else f"{ENVS}:{env}"
    config = TrainConfig(env_id=env_id, randomize=ranges, **{"num_envs": 2} | fields)
    return recipe_for(scenario_for(config, "training"))


def steps_of(env, ranges, count=150, **fields):
    recipe, layout = recipe_of(env, ranges, **fields), ObservationLayout(Windy.observation_space)
    group = (
        batched_envs(recipe, NO_INFO)
        if recipe.is_batched
        else PlainEnvs(recipe, layout, NO_INFO, range(2))
    )
    with closing(group):
        group.open()
        group.reset([5, 6])
        return [take_step(group, np.ones(2, np.int64)) for _ in range(count)]


def config_of(env, run_dir, algo="dqn", **fields):
    fields = {"env_id": f"{ENVS}:{env}", "env_kwargs": {}, "randomize": RANGES} | fields
    return walk_config(algo, run_dir, **fields)


@pytest.mark.parametrize(("env", "column"), [("Windy", 1), ("Drift", 0)])
def test_each_env_draws_before_each_episode_and_only_then(env, column):
    steps = steps_of(env, {"wind": [2, 4]})
    paid = np.array([step.rewards for step in steps])
    ended = np.array([step.terminated | step.truncated for step in steps])
    assert ((paid[1:] != paid[:-1]) == ended[:-1]).all()
    assert 2 <= paid.min() < 2.2
    assert 3.8 < paid.max() <= 4
    assert (paid[:, 0] != paid[:, 1]).all()
    # An episode's last observation has its own value, and the next one's first has the new one.
    assert (np.array([step.next_observations[:, column] for step in steps]) == paid).all()
    assert (np.array([step.observations[:, column] for step in steps])[:-1] == paid[1:]).all()


@pytest.mark.parametrize("env", ["Windy", "Drift"])
def test_an_attribute_of_whole_numbers_takes_both_ends(env):
    def winds(bounds):
        steps = steps_of(env, {"wind": bounds}, env_kwargs={"wind": 1})
        return {wind for step in steps for wind in step.rewards.tolist()}

    with pytest.MonkeyPatch.context() as patch:
        made = recipe_of(env, {}).creator()
        assert len(winds([2, 4])) > 3  # its default says that any number is meant
        patch.setattr(made.__init__, "__defaults__", (1, *made.__init__.__defaults__[1:]))
        assert winds([2, 4]) == {2, 3, 4}
        assert len(winds([2.0, 4.0])) > 3


def test_one_attribute_draws_the_same_beside_another():
    alone, both = (steps_of("Windy", ranges, 30) for ranges in ({"wind": [2, 4]}, RANGES))
    assert [step.rewards.tolist() for step in alone] == [step.rewards.tolist() for step in both]


RESUMED = [
    ("Windy", 1, {}),
    ("Windy", 500, {}),
    ("Windy", 500, {"env_workers": 2}),
    ("SavesItself", 500, {}),
    ("Drift", 500, {}),
    ("Drift", 500, {"compile": True}),
]


@pytest.mark.parametrize(("env", "stretch", "fields"), named(RESUMED, quick=RESUMED[:1]))
def test_a_resume_in_the_middle_of_episodes_is_exact(monkeypatch, env, stretch, fields):
    monkeypatch.setattr(tracking, "_LEAST_STEPS_IN_A_STRETCH", stretch)
    straight = train_through(config_of(env, "straight", **fields | {"env_workers": 0}))
    train_until(config_of(env, "run", **fields), 68)
    run = train_through(config_of(env, "run", **fields))
    assert [resume["inexact_because"] for resume in run.record["resumes"]] == [[]]
    assert run.weights() == straight.weights()
    assert outcome_of(run)["rows"] == outcome_of(straight)["rows"]
    assert "eagerly" not in (run.path / "run.log").read_text()
    episodes = run.rows("episode_return")
    assert all(2 <= row["episode_return"] / row["episode_length"] <= 4 for row in episodes)
    assert run.values("eval_return_mean") == run.values("eval_length_mean")  # at a wind of 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "ranges"),
    [("pendulum", "randomize.g=[8,12]"), ("cartpole", "randomize.seconds=[0.01,0.03]")],
)
def test_the_shipped_tensor_envs_draw_natively_as_they_do_eagerly(cli, env, ranges):
    line = f"algo=a2c env={env}_tensor num_envs=4 total_timesteps=240 env.max_episode_steps=12"
    line += " preset=paper algo.learning_rate=1e-9"
    native, eager = (cli.train(f"{line} {ranges} compile={on}") for on in ("true", "false"))
    returns = eager.values("episode_return")
    assert native.values("episode_return") == pytest.approx(returns, rel=1e-3)
    assert returns != cli.train(f"{line} compile=false").values("episode_return")
    log = (native.path / "run.log").read_text()
    assert "eagerly" not in log
    assert "back to torch" not in log


@pytest.mark.slow
def test_an_env_that_is_one_object_is_evaluated_and_left_as_it_was():
    env = Windy()
    result = train(config_of("Windy", "run", num_envs=1, eval_interval=0), env=env)
    assert result.metrics["eval_return_mean"] == result.metrics["eval_length_mean"]
    assert (env.wind, env.level) == (1.0, 0)


class SetsTheWind(Callback):
    def on_train_start(self, progress):
        progress.set_env_attr("wind", 0.0)


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 1])
def test_a_callback_cannot_set_what_is_drawn(workers):
    with pytest.raises(RunError, match=r"randomize\.wind draws wind anew"):
        train(config_of("Windy", "run", env_workers=workers), callbacks=[SetsTheWind()])


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (3, "must be two finite numbers"),
        ([1], "must be two finite numbers"),
        ([1, 2, 3], "must be two finite numbers"),
        ([0, float("inf")], "must be two finite numbers"),
        ([0, float("nan")], "must be two finite numbers"),
        ([False, True], "must be two finite numbers"),
        (["a", "b"], "must be two finite numbers"),
        ([4, 2], "4 is above 2"),
        ({"x": [1, 2]}, "give the env a property"),
    ],
)
def test_a_bad_range_is_refused(given, words):
    with pytest.raises(InputError, match=rf"randomize\.wind .*{words}"):
        TrainConfig(randomize={"wind": given})


@pytest.mark.parametrize(
    ("env", "name", "bounds", "fields", "words"),
    [
        ("Windy", "wnd", [1, 2], {}, r"no attribute wnd\. Did you mean randomize\.wind\?"),
        ("Windy", "table", [1, 2], {}, "although its constructor takes such an argument"),
        ("Windy", "name", [1, 2], {}, "is a str, and only a number"),
        ("Windy", "place", [1, 2], {}, "was set to 1.0, and after reset it was"),
        ("Windy", "stiffness", [1, 2], {}, "reads stiffness only in its constructor"),
        ("Windy", "level", [1.0, 2.5], {}, "TypeError.* without a decimal point"),
        ("CartPole-v1", "masscart", [1, 2], {}, "reads masscart only in its constructor"),
        ("CartPole-v1", "gravity", [1, 2], {"vectorized": True}, "Set vectorized=false"),
        ("Reach", "tolerance", [0.5, 2], HINDSIGHT, "hindsight would judge an episode by"),
        ("Forgets", "wind", [1, 2], {}, "does not keep the tensor"),
        ("Drift", "max_episode_steps", [1, 2], {}, "one time limit"),
        ("Columns", "wind", [1, 2], {}, r"changes other rows.*wind\)\.reshape"),
        ("Columns", "wind", [1, 2], {"num_envs": 3}, r"failed.*wind\)\.reshape"),
    ],
)
def test_an_attribute_that_cannot_be_drawn_is_refused(env, name, bounds, fields, words):
    with pytest.raises(InputError, match=rf"randomize\.{name}.*{words}"):
        try_ranges(recipe_of(env, {name: bounds}, **fields))


def test_an_effect_that_is_missing_or_partial_is_warned_of():
    assert try_ranges(recipe_of("Windy", RANGES))[1] == []
    (warning,) = try_ranges(recipe_of("Reach", {"cost": [1, 2]}, **HINDSIGHT))[1]
    assert "randomize.cost may have no effect" in warning
    (warning,) = try_ranges(recipe_of("CartPole-v1", {"length": [0.3, 0.7]}))[1]
    assert "the constructor of CartPole-v1 uses length too" in warning


@pytest.mark.slow
def test_a_refusal_writes_nothing_and_an_evaluation_takes_no_ranges(cli):
    assert "randomize.g?" in cli.refusal("algo=sac env=pendulum randomize.gg=[8,12]")
    run = cli.train("algo=a2c env=pendulum randomize.g=[8,12]")
    assert "episode: g, a number from 8 to 12." in (run.path / "run.log").read_text()
    assert "randomize.g" in cli.refusal(f"eval run_dir={run.path} randomize.g=[1,2]")
    assert "randomize.g" in cli.refusal(f"resume run_dir={run.path} randomize.g=[1,2]")
