"""Factories, and envs that are passed in Python."""

from dataclasses import replace

import pytest

from rl_runner import DQN, InputError, TrainConfig, load, train, train_dqn
from rl_runner.system.signals import Stopped
from tests.conftest import RunFiles
from tests.experiment.interruptions import outcome_of, signal_at, train_through, walk_config
from tests.quick import named
from tests.resume.envs import Walk

pytestmark = pytest.mark.usefixtures("workdir")

ENVS = "tests.envs.odd_envs"


def config(run_dir="run", **fields):
    return replace(walk_config("dqn", run_dir), env_id=TrainConfig.env_id, env_kwargs={}, **fields)


def test_a_factory_gets_the_other_keys_and_a_time_limit(cli):
    run = cli.train(f"algo=dqn env.id={ENVS}:factory env.width=5 env.max_episode_steps=3")
    assert load(run.path).algorithm.observation_space.shape == (5, 2)
    assert set(run.values("episode_length")) == {3}
    assert "Did you mean env.width?" in cli.refusal(f"algo=dqn env.id={ENVS}:factory env.widht=5")


@pytest.mark.parametrize("name", [f"{ENVS}:unannotated", f"{ENVS}:not_an_env", "os:makedirs"])
def test_no_other_function_is_called(cli, name):
    assert "annotated to return an env" in cli.refusal(f"algo=dqn env.id={name}")


@pytest.mark.parametrize("workers", named([0, 2], quick=[0]))
def test_a_function_gives_the_run_that_an_id_does_and_is_asked_for_again(cli, workers):
    straight = train_through(replace(walk_config("dqn", "straight"), env_kwargs={}))
    with signal_at(52), pytest.raises(Stopped):
        train(config(env_workers=workers), env=lambda: Walk())
    assert "rl_runner.load(RUN, env=...)" in cli.refusal("resume run_dir=run")
    assert load("run").predict([0, 0]) in range(3)
    with pytest.raises(InputError, match="has to be passed in Python"):
        load("run").evaluate()
    result = load("run", env=Walk).learn()
    assert outcome_of(RunFiles("run"))["rows"] == outcome_of(straight)["rows"]
    assert load("run").evaluate(env=Walk()).keys() <= result.metrics.keys()
    assert (
        cli.evaluate("run_dir=run env.id=tests.resume.envs:Walk").items() <= result.metrics.items()
    )


def test_one_instance_trains_and_is_then_evaluated_and_stays_open(monkeypatch):
    monkeypatch.setattr(Walk, "close", lambda env: pytest.fail("it is the user's"))
    agent = DQN(config(num_envs=1, eval_interval=None), env=Walk())
    result = agent.learn()
    assert (agent.config.env_id, len(RunFiles("run").values("eval_return_mean"))) == ("<Walk>", 1)
    assert agent.evaluate().items() <= result.metrics.items()


def test_an_evaluation_env_of_its_own():
    class Generous(Walk):
        def step(self, action):
            return self.observe(), 5.0, True, False, {}

    train_dqn(config(), env=Walk, eval_env=Generous())
    assert RunFiles("run").values("eval_return_mean") == [5] * 4
    with pytest.raises(InputError, match="eval_env="):
        load("run", env=Walk).evaluate()


ONE = Walk()


@pytest.mark.parametrize(
    ("env", "fields", "cause"),
    [
        (ONE, {}, "one object, which cannot serve num_envs=4"),
        (lambda: ONE, {}, "one and the same object"),
        (lambda: ONE, {"num_envs": 1}, "one and the same object"),
        (ONE, {"num_envs": 1}, "eval_interval=0"),
        ("CartPole-v1", {}, "goes into the config, as env_id"),
        (dict, {}, "gave a dict, not a gymnasium.Env"),
        (None, {}, "has to be passed in Python"),
    ],
)
def test_what_cannot_work_is_refused(workdir, env, fields, cause):
    with pytest.raises(InputError, match=cause):
        train(config(**fields), env=env)
    assert list(workdir.iterdir()) == []
