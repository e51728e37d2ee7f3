"""`env.training` and `env.evaluation`, seen in the returns that each env pays."""

import pytest

pytestmark = pytest.mark.usefixtures("my_envs")

CORRIDOR = "algo=a2c env.id=my_envs:Corridor total_timesteps=20"


@pytest.mark.parametrize(
    ("overrides", "training", "evaluation"),
    [
        pytest.param("env.size=4", 4, 4, id="no sections"),
        pytest.param(
            "env.size=4 env.training.size=2", 2, 4, id="training only", marks=pytest.mark.slow
        ),
        pytest.param(
            "env.size=4 env.evaluation.size=9", 4, 9, id="evaluation only", marks=pytest.mark.slow
        ),
        pytest.param("+env.training.size=2 ++env.evaluation.size=9", 2, 9, id="with plus"),
        pytest.param(
            "env.size=4 env.training=null env.evaluation={}",
            4,
            4,
            id="empty sections",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            "env.size=1 env.pay.a=1 env.pay.b=10 env.training.pay.c=100 env.evaluation.pay.b=20",
            111,
            21,
            id="mappings merge",
        ),
        pytest.param("env.tips=[10,20] env.evaluation.tips=[100]", 33, 103, id="lists replace"),
        pytest.param(
            "env.training.id=my_envs:Generous env.size=2",
            200,
            2,
            id="training id",
            marks=pytest.mark.slow,
        ),
        pytest.param("env.evaluation.id=my_envs:Generous env.size=2", 2, 200, id="evaluation id"),
        pytest.param("env.size=9 env.training.max_episode_steps=2", 2, 9, id="time limit"),
        pytest.param("env.evaluation.bound=500", 3, 3, id="other observation bounds"),
    ],
)
def test_each_env_is_the_base_plus_its_own_section(cli, overrides, training, evaluation):
    run = cli.train(f"{CORRIDOR} {overrides}")
    assert set(run.values("episode_return")) == {training}
    assert run.values("eval_return_mean") == [evaluation]


def test_a_section_that_a_file_leaves_null_takes_new_keys(cli, write):
    write("mine/env/corridor.yaml", "id: my_envs:Corridor\nevaluation: null")
    run = cli.train("--config-dir mine algo=a2c env=corridor env.evaluation.pay.step=2")
    assert run.values("eval_return_mean") == [6]


def test_the_evaluation_section_leaves_training_alone(cli):
    line = "algo=td3 env=pendulum algo.learning_starts=30 eval_interval=10"
    plain, heavy = cli.train(line), cli.train(f"{line} env.evaluation.g=20")
    assert plain.weights() == heavy.weights()
    assert plain.values("eval_return_mean") != heavy.values("eval_return_mean")


@pytest.mark.parametrize(
    ("override", "named"),
    [
        ("env.evaluation.sensors=5", ["observation space", "(5,)", "(2,)"]),
        ("env.training.doors=4", ["action space", "Discrete(4)", "Discrete(2)"]),
        ("env.evaluation.id=CartPole-v1", ["observation space", "env.evaluation"]),
    ],
)
def test_spaces_that_differ_are_refused_before_training(cli, override, named):
    message = cli.refusal(f"{CORRIDOR} {override}")
    assert [part for part in named if part not in message] == []


@pytest.mark.parametrize(
    ("override", "named"),
    [
        ("env.training.evaluation.size=1", "env.training.evaluation"),
        ("env.evaluation.id=Nothing-v0", "env.evaluation.id"),
        ("env.id=my_envs:Tolerant env.evaluaton.size=1", "Did you mean env.evaluation"),
        ("env.wrappers.nonsense.size=1", "env.wrappers"),
    ],
)
def test_a_misplaced_key_is_never_ignored(cli, override, named):
    assert named in cli.refusal(f"{CORRIDOR} {override}")
