"""Envs over any spaces: drawn from a seed, or named."""

from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

FLOATS = ["float16", "float32", "float64"]
INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
SHAPES = [(), (1,), (3,), (2, 3), (2, 1, 2), (1, 2, 1, 2, 1)]
IMAGE_SHAPES = [(16, 16), (16, 19, 3), (3, 19, 16), (17, 16, 1), (2, 16, 18, 3), (1, 36, 40)]
ACTION_KINDS = ["discrete", "bounded", "multi_discrete", "multi_binary", "unbounded"]


def pick(rng, options):
    return options[rng.integers(len(options))]


def draw_box(rng):
    shape, dtype = pick(rng, SHAPES), pick(rng, [*FLOATS, *FLOATS, *INTEGERS, "bool"])
    if dtype == "bool":
        return Box(0, 1, shape, bool)
    low = rng.uniform(0 if dtype[0] == "u" else -50, 50, shape)
    high = low + rng.uniform(0, 20, shape) * (rng.random(shape) < 0.9)
    return Box(np.array(low).astype(dtype), np.array(high).astype(dtype), shape, dtype)


def draw_unbounded(rng):
    shape, dtype = pick(rng, SHAPES), pick(rng, FLOATS)
    low, high = pick(rng, [(-np.inf, np.inf), (2, np.inf), (-np.inf, -3)])
    return Box(low, high, shape, dtype)


def draw_image(rng):
    high, dtype = pick(rng, [(255, "uint8"), (255, "uint8"), (1, "float32"), (255, "float64")])
    return Box(0, high, pick(rng, IMAGE_SHAPES), dtype)


def draw_discrete(rng):
    return Discrete(rng.integers(1, 6), start=rng.integers(-9, 9))


def draw_multi_discrete(rng):
    shape, dtype = pick(rng, SHAPES[1:4]), pick(rng, ["int8", "int32", "int64"])
    return MultiDiscrete(rng.integers(1, 5, shape), dtype, start=rng.integers(-9, 9, shape))


def draw_multi_binary(rng):
    return MultiBinary(pick(rng, [1, 4, (2, 3)]))


DRAW_ACTIONS = {
    "discrete": draw_discrete,
    "bounded": draw_box,
    "multi_discrete": draw_multi_discrete,
    "multi_binary": draw_multi_binary,
    "unbounded": draw_unbounded,
}


def draw_observations(rng, depth=2):
    if depth == 0 or rng.random() < 0.5:
        return pick(rng, [*DRAW_ACTIONS.values(), draw_box, draw_image, draw_image])(rng)
    parts = [draw_observations(rng, depth - 1) for _ in range(rng.integers(1, 4))]
    # Pairs keep their order, which here is not the sorted one.
    return pick(rng, [Tuple(parts), Dict(list(zip("zam", parts, strict=False)))])


class Strict(gym.Env):
    """Gives random observations, and raises at an action that is not of its space and dtype.

    A test sets `spaces` to (observations, actions), and finds every action in `received`.
    """

    spaces: ClassVar[tuple]
    received: ClassVar[list] = []

    def __init__(self):
        self.observation_space, self.action_space = self.spaces

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample(), {}

    def step(self, action):
        require_member(action, self.action_space)
        self.received.append(action)
        terminated, truncated = (self.np_random.random(2) < 0.15).tolist()
        return self.observation_space.sample(), self.np_random.random(), terminated, truncated, {}


def require_member(action, space):
    assert (action.dtype, action.shape) == (space.dtype, space.shape), (action, space)
    assert space.contains(np.asarray(action)), (action, space)


def bright_half(cue, shape, axis):
    image = np.zeros(shape, np.uint8)
    np.moveaxis(image, axis, 0)[8 * cue : 8 * cue + 8] = 255
    return image


# Each is a space, and the observation that shows a cue of 0 or 1.
CUES = {
    "vector": (Box(0, 1, (1,)), lambda cue: np.float32([cue])),
    "matrix": (Box(-1, 1, (2, 2), np.float64), lambda cue: np.array([[0, 0], [2.0 * cue - 1, 0]])),
    "bytes": (Box(0, 255, (2,), np.uint8), lambda cue: np.uint8([9, 255 * cue])),
    "discrete": (Discrete(2, start=-7), lambda cue: cue - 7),
    "multi_discrete": (MultiDiscrete([3, 2], start=[0, 5]), lambda cue: np.array([2, 5 + cue])),
    "multi_binary": (MultiBinary(2), lambda cue: np.int8([1, cue])),
    "channels_last": (Box(0, 255, (16, 16, 3), np.uint8), lambda c: bright_half(c, (16, 16, 3), 0)),
    "channels_first": (
        Box(0, 255, (3, 16, 16), np.uint8),
        lambda c: bright_half(c, (3, 16, 16), 2),
    ),
    "nested": (
        Dict(a=Box(0, 1, (1,)), b=Tuple([Discrete(3), Discrete(2)])),
        lambda cue: {"a": np.float32([1]), "b": (2, cue)},
    ),
    "image_in_dict": (
        Dict(a=Discrete(2), b=Box(0, 255, (16, 16), np.uint8)),
        lambda cue: {"a": 0, "b": bright_half(cue, (16, 16), 0)},
    ),
    "beside_an_image": (
        Dict(a=Discrete(2), b=Box(0, 255, (16, 16), np.uint8)),
        lambda cue: {"a": cue, "b": np.zeros((16, 16), np.uint8)},
    ),
}
# Each is a space, and the right action for each cue.
ANSWERS = {
    "discrete": (Discrete(3, start=-1), [1, -1]),
    "multi_discrete": (MultiDiscrete([2, 3], start=[4, -1]), [[4, 1], [5, -1]]),
    "multi_binary": (MultiBinary((1, 2)), [[[0, 1]], [[1, 0]]]),
    "matrix": (Box(2, 4, (2, 1), np.float64), [[[2.4], [3.6]], [[3.6], [2.4]]]),
    "extremes": (Box(2, 4, (2,)), [[2, 4], [4, 2]]),
    "integers": (Box(-1, 2, (1,), np.int32), [[0], [1]]),
    "unbounded": (Box(-np.inf, np.inf, (1,)), [[-1.5], [1.5]]),
    "bounded_below": (Box(10, np.inf, (1,)), [[10.3], [11.5]]),
}


class Quiz(gym.Env):
    """One step: a cue, and 1 less the distance from its answer. Ignoring it returns at most 0.5."""

    def __init__(self, cues="vector", answers="discrete"):
        self.observation_space, self.show = CUES[cues]
        self.action_space, self.answers = ANSWERS[answers]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(2))
        return self.show(self.cue), {}

    def step(self, action):
        distance = np.abs(action - np.array(self.answers[self.cue])).mean()
        return self.show(self.cue), 1 - float(distance), True, False, {}
