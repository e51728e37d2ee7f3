"""What networks are given for an observation, and the observations that cannot work."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from rl_runner.core.tensors import to_tensors
from rl_runner.errors import InputError
from rl_runner.models.preprocessing import Preprocessor
from rl_runner.spaces import ObservationLayout
from tests.spaces.space_envs import Strict
from tests.training.watching import watch

VECTOR = Box(-1, 1, (2,))


def test_leaves_become_images_and_one_vector():
    space = Dict(
        a=Discrete(3, start=-1),
        b=Tuple([Box(0, 255, (16, 16), np.uint8), MultiDiscrete([2, 3], start=[5, 0])]),
        c=Box(0, 255, (1,), np.uint8),
        d=MultiBinary(2),
        e=Box(-9, 9, (), np.int64),
    )
    image = np.full((16, 16), 7, np.uint8)
    observation = {"e": -4, "d": [0, 1], "c": [51], "b": (image, [6, 0]), "a": 1}
    layout = ObservationLayout(space)
    images, vector = Preprocessor(layout, False)(to_tensors(layout.stack([observation])))
    np.testing.assert_array_equal(images.numpy(), image[None], strict=True)
    torch.testing.assert_close(vector, torch.tensor([[0, 0, 1, 0, 1, 1, 0, 0, 0.2, 0, 1, -4]]))


@pytest.mark.parametrize(
    ("space", "sides"),
    [
        (Box(0, 255, (20, 30, 3), np.uint8), (20, 30)),
        (Box(0, 255, (3, 20, 30), np.uint8), (20, 30)),
        (Box(0, 255, (30, 20), np.uint8), (30, 20)),
        (Box(0, 255, (4, 30, 20, 3), np.uint8), (30, 20)),
        (Box(0, 255, (4, 3, 30, 20), np.uint8), (30, 20)),
        (Box(0, 1, (30, 20, 1)), (30, 20)),
        (Box(0, 255, (7, 7, 3), np.uint8), None),
        (Box(-5, 5, (20, 30)), None),
    ],
    ids=str,
)
def test_an_image_is_known_either_way_round(space, sides):
    (leaf,) = ObservationLayout(space).leaves
    assert (leaf.image_axes and tuple(space.shape[axis] for axis in leaf.image_axes[-2:])) == sides


def test_replay_stores_raw_observations_and_normalises_samples(strict_agent):
    settings = {"normalize_observations": True, "buffer_capacity": 99, "batch_size": 64}
    space = Box(1000, 1100, (2,))
    agent = strict_agent("dqn", space, Discrete(2), settings, preset="paper")
    seen = watch(agent)
    state = torch.load(seen.result.checkpoint_path, weights_only=True)["trainer"]
    stored = state["store"]["columns"]["observations"]
    assert len(stored) == 24 <= len(Strict.received)
    assert all(row.numpy() in space for row in stored)
    standardised = (stored - stored.mean(0)) / stored.std(0, correction=0)
    distances = torch.cdist(seen.batches[-1].observations, standardised)
    assert distances.amin(1).max() < 0.01


@pytest.mark.parametrize(
    ("space", "named"),
    [
        (spaces.Text(5), r"observation, which is Text\("),
        (Dict(a=VECTOR, b=Dict(mission=spaces.Text(5))), r"observation\.b\.mission, which is Text"),
        (Tuple([VECTOR, spaces.Sequence(VECTOR)]), r"observation\.1, which is Sequence"),
        (spaces.Graph(VECTOR, None), "Graph"),
        (spaces.OneOf([VECTOR, Discrete(2)]), "OneOf"),
        (Dict(), "empty"),
        (Box(0, 1, (0,)), "empty"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_observations_that_cannot_work_are_refused_by_name(strict_agent, space, named):
    with pytest.raises(InputError, match=named):
        strict_agent("ppo", space, Discrete(2))


def test_a_part_with_no_numbers_is_passed_over(strict_agent):
    space = Dict(goal=Box(0, 1, (0,)), state=VECTOR)
    agent = strict_agent("ppo", space, Discrete(2))
    agent.learn()
    assert agent.predict(space.sample()) in Discrete(2)


@pytest.mark.parametrize(
    ("observation", "named"),
    [
        ({"a": [0, 0]}, "does not have the parts"),
        (np.zeros(3), "does not have the parts"),
        ({"a": [0, 0, 0], "b": 1}, r"observation\.a has the shape \(3,\)"),
        ({"a": np.zeros((4, 2)), "b": [1, 1]}, r"observation\.b has the shape \(2,\)"),
        ({"a": [0, 0], "b": 0}, r"observation\.b holds a value that is not in Discrete\(2, "),
        ({"a": np.zeros((2, 2)), "b": [1, 1.5]}, r"observation\.b holds"),
    ],
)
def test_predict_names_what_is_wrong_with_an_observation(strict_agent, observation, named):
    agent = strict_agent("ppo", Dict(a=VECTOR, b=Discrete(2, start=1)), Discrete(2))
    with pytest.raises(InputError, match=named):
        agent.predict(observation)
