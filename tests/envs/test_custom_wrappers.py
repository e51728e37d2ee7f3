"""`wrappers.custom`."""

import pytest

from rl_runner import TrainConfig
from rl_runner.envs.making.factory import recipe_for
from rl_runner.envs.making.scenario import scenario_for
from rl_runner.envs.making.wrappers import frame_stack_of

pytestmark = pytest.mark.usefixtures("my_envs")

CORRIDOR = "algo=a2c env.id=my_envs:Corridor"
MINE = "tests.models.my_parts"
TIMES_TEN = f"{{class:{MINE}:Pay,kwargs:{{times:10}}}}"
PLUS_ONE = f"{{class:{MINE}:Pay,kwargs:{{plus:1}}}}"


@pytest.mark.parametrize(
    ("overrides", "evaluation"),
    [
        ([f"env.wrappers.custom=[{TIMES_TEN},{PLUS_ONE}]"], 33),
        pytest.param([f"env.wrappers.custom=[{PLUS_ONE},{TIMES_TEN}]"], 60, marks=pytest.mark.slow),
        ([f"env.training.wrappers.custom=[{TIMES_TEN}]"], 3),
        ([f"env.wrappers.custom=[{TIMES_TEN}]", f"env.evaluation.wrappers.custom=[{PLUS_ONE}]"], 6),
    ],
)
def test_they_apply_in_order_and_training_logs_the_raw_return(cli, overrides, evaluation):
    run = cli.train(CORRIDOR, *overrides)
    assert run.values("eval_return_mean") == [evaluation]
    assert set(run.values("episode_return")) == {3}


def test_gymnasiums_own_change_what_the_agent_sees_and_when_episodes_end(cli):
    stack = "{class:gymnasium.wrappers:FrameStackObservation,kwargs:{stack_size:4}}"
    limit = "{class:gymnasium.wrappers:TimeLimit,kwargs:{max_episode_steps:2}}"
    run = cli.train(CORRIDOR, f"env.wrappers.custom=[{stack},{limit}]")
    assert run.checkpoint()["observation_space"]["shape"] == [4, 2]
    assert set(run.values("episode_length")) == set(run.values("eval_length_mean")) == {2}


@pytest.mark.parametrize(
    ("padding", "above", "shared"),
    [
        ("reset", [], 3),
        ("reset", [{"class": f"{MINE}:Pay"}], 3),
        ("reset", [{"class": "gymnasium.wrappers:NormalizeObservation"}], 1),
        ("zero", [], 1),
    ],
)
def test_replay_shares_frames_only_where_it_can_rebuild_the_stack(padding, above, shared):
    kwargs = {"stack_size": 3, "padding_type": padding}
    custom = [{"class": "gymnasium.wrappers:FrameStackObservation", "kwargs": kwargs}, *above]
    env_kwargs = {"wrappers": {"custom": custom}}
    config = TrainConfig(algo="dqn", env_id="CartPole-v1", env_kwargs=env_kwargs)
    assert frame_stack_of(recipe_for(scenario_for(config, "training")).make()) == shared


@pytest.mark.parametrize(
    ("value", "named"),
    [
        (f"[{{class:{MINE}:Impostor}}]", "[0].class: tests.models.my_parts:Impostor must be a sub"),
        (f"[{PLUS_ONE},{{class:{MINE}:impostor}}]", "[1].class"),
        ("[{class:my_envs:Corridor}]", "subclass of gymnasium's Wrapper"),
        (f"[{{class:{MINE}:Pay,kwargs:{{time:2}}}}]", "Pay takes times, plus"),
        ("[{class:gymnasium.wrappers:TimeLimit}]", "max_episode_steps"),
        ("[{class:gymnasium.wrappers:TimeLimt}]", "Did you mean TimeLimit"),
        (f"[{{class:{MINE}:Pay,times:2}}]", "kwargs: {...}"),
        (f"[{MINE}:Pay]", "kwargs: {...}"),
        (PLUS_ONE, "must be a list"),
    ],
)
def test_a_wrong_entry_is_refused_and_never_called(cli, workdir, value, named):
    assert named in cli.refusal(f"{CORRIDOR} total_timesteps=1", f"env.wrappers.custom={value}")
    assert not (workdir / "called").exists()
