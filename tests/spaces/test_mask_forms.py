"""Masks as `action_space.sample(mask=...)` takes them allow what it would draw."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector import SyncVectorEnv

from rl_runner import RunError, TrainConfig
from rl_runner.api.agent import Agent
from rl_runner.spaces import joined_mask

BOX = Box(-1, 1, (1,))


def bits(*values):
    return np.array(values, np.int8)


NESTED = Dict(
    [
        ("turn", Tuple([Discrete(3), BOX])),
        ("aim", Dict(grid=MultiDiscrete([[2], [3]]), lamps=MultiBinary(3), rest=Discrete(2))),
    ]
)
NESTED_MASK = {
    "aim": {"grid": ((bits(0, 1),), (bits(1, 0, 0),)), "lamps": bits(0, 1, 2), "rest": None},
    "turn": (bits(0, 0, 1), None),
}
NESTED_FLAT = [0, 0, 1, 0, 1, 1, 0, 0, 1, 0, 0, 1, 1, 1, 1, 1]


@pytest.mark.parametrize(
    ("space", "mask", "flat"),
    [
        (Dict(a=Discrete(2), b=Discrete(3)), {"b": bits(0, 1, 0), "a": None}, [1, 1, 0, 1, 0]),
        (Tuple([Discrete(2), BOX]), (bits(0, 1), None), [0, 1]),
        (Tuple([BOX, Discrete(2), Discrete(1)]), (None, None, bits(1)), [1, 1, 1]),
        (MultiDiscrete([2, 3]), (bits(0, 1), bits(1, 0, 1)), [0, 1, 1, 0, 1]),
        (MultiBinary(3), bits(2, 0, 1), [1, 1, 1, 0, 0, 1]),
        (NESTED, NESTED_MASK, NESTED_FLAT),
    ],
)
def test_gymnasiums_forms_by_hand(space, mask, flat):
    assert space.contains(space.sample(mask=mask))
    assert joined_mask(space, mask).tolist() == flat
    assert joined_mask(space, [mask] * 2, count=2).tolist() == [flat] * 2


def test_parts_in_a_row_tensors_and_a_batch_for_each_part():
    space = Tuple([Discrete(2), BOX, Discrete(3)])
    assert joined_mask(space, [[0, 1], [1, 0, 0]]).tolist() == [0, 1, 1, 0, 0]
    batch = (torch.eye(2).bool(), None, None)
    assert joined_mask(space, batch, count=2).tolist() == [[1, 0, 1, 1, 1], [0, 1, 1, 1, 1]]
    assert joined_mask(MultiBinary(2), np.array([True, False])).shape == (2,)  # and so is refused


@pytest.mark.parametrize(
    ("space", "mask", "named"),
    [
        (MultiDiscrete([2, 3]), (bits(1, 0, 1), bits(0, 1)), r"2 choices has the shape \(3,\)"),
        (Dict(gear=Discrete(2)), {"gaer": bits(0, 1)}, r"keys \['gaer'\].*\['gear'\]"),
        (Tuple([Discrete(2), BOX]), (bits(0, 1), None, None), "lacks the parts"),
        (MultiBinary(1), bits(3), "0, 1 or 2"),
    ],
)
def test_a_mask_that_would_forbid_other_actions_is_named(space, mask, named):
    with pytest.raises(RunError, match=named):
        joined_mask(space, mask)


class Strict(gym.Env):
    """Pays 1 for an action that its mask allows."""

    observation_space, action_space = BOX, NESTED

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return np.zeros(1, np.float32), {"action_mask": NESTED_MASK}

    def step(self, action):
        aim, self.age = action["aim"], self.age + 1
        chosen = [action["turn"][0], *aim["grid"].ravel(), *aim["lamps"][:2]]
        info = {"action_mask": NESTED_MASK}
        return np.zeros(1, np.float32), float(chosen == [2, 1, 0, 0, 1]), False, self.age == 4, info


def stricts(num_envs) -> gym.vector.VectorEnv:
    return gym.vector.VectorWrapper(SyncVectorEnv([Strict] * num_envs))


@pytest.mark.usefixtures("workdir")
@pytest.mark.parametrize("name", ["Strict", "stricts"])
def test_a_run_keeps_to_a_nested_mask(name):
    config = TrainConfig(
        algo="a2c",
        algo_kwargs={"hidden_sizes": [8], "action_mask": True},
        env_id=f"{__name__}:{name}",
        num_envs=2,
        total_timesteps=20,
        eval_interval=0,
        eval_deterministic=False,
    )
    agent = Agent(config)
    assert agent.learn().metrics["eval_return_mean"] == 4
    assert agent.predict([0.0], action_mask=NESTED_MASK)["turn"][0] == 2
