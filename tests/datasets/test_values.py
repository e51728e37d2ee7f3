"""Spaces from the values, and values against an env's spaces."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete

from rl_runner.config.data_settings import DataSettings
from rl_runner.datasets.reading import read_dataset
from rl_runner.errors import InputError
from rl_runner.models.policy import decoder_for
from tests.datasets.logs import layouts_of, read_rows, said

pytestmark = pytest.mark.usefixtures("workdir")
BOTH, SEEN = ("discrete", "bounded"), Box(0, 9, (1,))


def read(actions, observations=None, layouts=None, kinds=BOTH, is_masked=False, **keys):
    arrays = {
        "observations": np.zeros(len(actions)) if observations is None else observations,
        "actions": actions,
        "terminated": np.arange(len(actions)) == len(actions) - 1,
        "truncated": np.zeros(len(actions)),
    }
    return read_dataset(DataSettings(**keys), arrays, layouts, kinds, is_masked)


def box(low, high):
    return Box(np.float32(low), np.float32(high))


@pytest.mark.parametrize(
    ("actions", "keys", "space", "expected"),
    [
        ([3, 1, 2], {}, Discrete(3, start=1), [2, 0, 1]),
        ([3, 1, 2], {"discrete": False}, box([1], [3]), [[1], [-1], [0]]),
        ([3, 1, 2], {"kinds": ["bounded"]}, box([1], [3]), [[1], [-1], [0]]),
        ([0, 4, 1], {}, box([0], [4]), [[-1], [1], [-0.5]]),
        ([0, 4, 1], {"discrete": True}, Discrete(5), [0, 4, 1]),
        ([0, 4, 1], {"kinds": ["discrete"]}, Discrete(5), [0, 4, 1]),
        ([[0, 7], [1, 7]], {}, box([0, 7], [1, 7]), [[-1, 0], [1, 0]]),
        ([[0], [1]], {"kinds": [*BOTH, "multi_discrete"]}, Discrete(2), [0, 1]),
        ([[0, 1], [1, 0]], {"kinds": ["multi_discrete"]}, MultiDiscrete([2, 2]), [[0, 1], [1, 0]]),
    ],
)
def test_the_action_space_comes_from_the_values(actions, keys, space, expected):
    data = read(actions, **keys)
    assert (data.action_layout.space, data.actions[:-1].tolist()) == (space, expected)
    assert data.observation_layout.space == Box(-np.inf, np.inf, (1,))
    assert ("continuous" if isinstance(space, Box) else "discrete") in said(data)


def test_many_whole_numbers_are_no_choices_and_unseen_choices_are_mentioned():
    assert read(np.arange(101)).action_layout.kind == "bounded"
    assert "Of the 101 choices of action, the data shows only 2" in said(
        read([0, 100], discrete=True)
    )


@pytest.mark.parametrize(
    ("actions", "keys", "cause"),
    [
        ([0, 1.5], {"discrete": True}, "row 1: action is 1.5, and the actions are whole numbers"),
        ([0, 10**6], {"discrete": True}, "numbered in a row"),
        ([0, 1], {"discrete": True, "kinds": ["bounded"]}, "takes no discrete actions"),
        ([0, 1], {"discrete": False, "kinds": ["discrete"]}, "takes only discrete actions"),
        ([[0, 1]], {"kinds": ["discrete"]}, "have 2 columns"),
        ([0, 1], {"is_masked": True}, "masks in arrays need an env"),
        ([0, 1], {"reward": "profit"}, r"data\.reward cannot apply: the data is given as arrays"),
        ([[0, 1]], {"layouts": layouts_of(SEEN, SEEN)}, "actions has the size 2"),
        ([0], {"layouts": layouts_of(Box(0, 1, (2,)), SEEN)}, r"shape \(\), not \(2,\)"),
        ([0], {"layouts": layouts_of(Dict(x=SEEN), SEEN)}, r"lacks observation\.x"),
        ([0], {"layouts": layouts_of(SEEN, Discrete(2), True)}, "has no action masks"),
    ],
)
def test_actions_that_do_not_fit_are_refused(actions, keys, cause):
    with pytest.raises(InputError, match=cause):
        read(actions, **keys)


@pytest.mark.parametrize(
    ("space", "given", "expected"),
    [
        (box([0, 10], [4, 30]), [1, 30], [-0.5, 1]),
        (box([-np.inf, 5, 0], [np.inf, np.inf, 2]), [-7, 9, 0], [-7, 4, -1]),
        (Box(0, 8, (1,), np.int64), [2], [-0.5]),
        (Box(1e9, 1e9 + 1, (1,), np.float64), [1e9 + 0.25], [-0.5]),
        (MultiDiscrete([3, 2], start=[-1, 4]), [1, 4], [2, 0]),
        (Dict(gear=Discrete(3, start=5), pedal=box([0], [8])), [7, 6], [2, 0.5]),
    ],
)
def test_actions_are_the_inverse_of_the_decoders(space, given, expected):
    data = read([given], layouts=layouts_of(SEEN, space))
    assert data.actions[0].tolist() == expected
    assert decoder_for(data.action_layout)(torch.tensor(data.actions))[0].tolist() == given


def test_a_bound_may_be_passed_by_rounding_only():
    layouts = layouts_of(SEEN, Box(-np.pi, np.pi, (1,)))
    assert read_rows("a,1,3.142,1,1", layouts=layouts).actions[0] == 1
    with pytest.raises(InputError, match=r"line 3: power is 3\.2, .* from -3\.141593 to 3\.141593"):
        read_rows("a,1,3,1,0 a,1,3.2,1,1", layouts=layouts)


def test_columns_fill_the_leaves_in_order():
    layouts = layouts_of(Dict(gear=Discrete(3, start=1), lamp=MultiBinary(1)), Discrete(2), True)
    keys = {"header": "g,l,m0,m1,power,end", "observation": ("g", "l", "m0", "m1")}
    keys |= {"layouts": layouts, "reward": None, "episode": None}
    row = read_rows("3,on,0,1,1,1", **keys).observations[0]
    assert [row[field].tolist() for field in row.dtype.names] == [3, [1], [False, True]]
    for rows, cause in [
        ("4,1,0,1,1,1", r"line 2: g is 4, .* observation\.gear, Discrete\(3, start=1\)"),
        ("1.5,1,0,1,1,1", r"g is 1\.5"),
        ("1,2,0,1,1,1", "l is 2"),
        ("1,1,0,2,1,1", "m1 is 2"),
        ("1,1,0,1,2,1", "power is 2, and the actions are whole numbers from 0 to 1"),
        ("1,1,0,1,1,0 1,1,0,1,0,1", "line 3: power is 0, which the row's action mask forbids"),
    ]:
        with pytest.raises(InputError, match=cause):
            read_rows(rows, **keys)
    with pytest.raises(InputError, match=r"names 1 of the columns, .* 2 for action_mask"):
        read_rows("1,1,0,1,1,1", **keys | {"observation": ("g",)})


def test_observations_out_of_bounds_or_blurred_are_only_mentioned():
    data = read_rows("a,10,1,1,1", layouts=layouts_of(SEEN, SEEN))
    assert data.account[-1] == "Observations leave their space's bounds in temp."
    assert "blurs the changes in temp" in said(read_rows("a,1700000001,1,1,0 a,1700000061,2,1,1"))
    assert "blurs" not in said(read_rows("a,293.15,1,1,0 a,293.15,1,1,0 a,293.16,2,1,1"))


def test_images_stay_bytes_and_tensors_are_arrays():
    images = torch.full((2, 16, 16), 200, dtype=torch.uint8)
    data = read(torch.ones(2, requires_grad=True), {"camera": images, "speed": [1, 2]})
    assert [leaf.name for leaf in data.observation_layout.images] == ["observation.camera"]
    assert data.observations["f0"].tolist() == [images[0].tolist()] * 3
