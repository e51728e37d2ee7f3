"""Offsets, dtypes and missing bounds, and the action spaces that cannot work."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple

from rl_runner.errors import InputError
from rl_runner.models.policy import ActionDecoder
from rl_runner.spaces import ActionLayout
from tests.quick import named
from tests.spaces.space_envs import Strict

VECTOR = Box(-1, 1, (2,))
FLOAT32_MAX = np.finfo(np.float32).max
UNBOUNDED = [
    Box(-np.inf, np.inf, (2,)),
    Box(np.float32([-1, 0]), np.float32([1, np.inf])),
    Box(-FLOAT32_MAX, FLOAT32_MAX, (2,)),
    Box(-np.inf, np.inf, (2,), np.int64),
]


@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        pytest.param("dqn", {"learning_starts": 99}, id="warm-up"),
        pytest.param("dqn", {"learning_starts": 0, "epsilon_end": 1.0}, id="epsilon"),
        ("ppo", {}),
    ],
)
def test_the_env_sees_its_own_offset(strict_agent, algo, settings):
    strict_agent(algo, VECTOR, Discrete(3, start=-1), settings, eval_epsilon=0.5).learn()
    assert set(Strict.received[:24]) == set(Strict.received) == {-1, 0, 1}


@pytest.mark.parametrize("space", UNBOUNDED, ids=str)
@pytest.mark.parametrize("algo", ["sac", "td3"])
def test_sac_and_td3_say_how_to_bound_actions(strict_agent, algo, space):
    with pytest.raises(
        InputError, match=r"(?s)fit: ppo, a2c, ppo_rnd, ppo_lagrangian\..*finite low and high"
    ):
        strict_agent(algo, VECTOR, space)


@pytest.mark.parametrize("space", UNBOUNDED, ids=str)
@pytest.mark.parametrize("algo", named(["ppo", "a2c"], quick=["a2c"]))
def test_ppo_and_a2c_take_unbounded_actions_unscaled(strict_agent, algo, space):
    strict_agent(algo, VECTOR, space, {"log_std_init": 0.0}, preset="paper").learn()
    assert 1 < np.max(Strict.received) < 10


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [(0, np.inf, [0, 0, 2]), (10, np.inf, [10, 10, 12]), (-np.inf, -10, [-12, -10, -10])],
)
def test_actions_bounded_on_one_side_start_inside_their_range(low, high, expected):
    decode = ActionDecoder(ActionLayout(Box(low, high, (3,))))
    assert decode(torch.tensor([[-2.0, 0.0, 2.0]])).tolist() == [expected]


@pytest.mark.parametrize("algo", named(["ppo", "a2c", "sac", "td3"], quick=["ppo", "sac"]))
@pytest.mark.parametrize(
    "observations", [Box(-1, 1, (3,), np.float64), Box(0, 255, (16, 16, 3), np.uint8)], ids=str
)
def test_float64_and_a_small_image_train_and_the_env_gets_its_dtype(
    strict_agent, algo, observations
):
    result = strict_agent(algo, observations, Box(-0.1, 0.3, (2,), np.float64)).learn()
    assert result.metrics["total_gradient_steps"] > 0
    assert {action.dtype.name for action in Strict.received} == {"float64"}


@pytest.mark.parametrize(
    ("algo", "space", "advice"),
    [
        ("dqn", MultiDiscrete([2, 3]), "ppo"),
        ("noisy_dqn", MultiBinary(3), "a2c"),
        ("sac", Discrete(3, start=-1), "dqn"),
        ("td3", MultiBinary(3), "ppo"),
        ("dqn", Dict(a=Discrete(2)), "ppo"),
        ("sac", Tuple([Discrete(2), VECTOR]), "ppo"),
        ("ppo", Text(3), "Wrap the env"),
        ("ppo", Box(0, 1, (0,)), "empty"),
    ],
    ids=str,
)
def test_actions_that_cannot_work_are_refused_by_name(strict_agent, tmp_path, algo, space, advice):
    with pytest.raises(InputError, match=advice) as refusal:
        strict_agent(algo, VECTOR, space)
    assert str(space) in str(refusal.value)
    assert list(tmp_path.iterdir()) == []
