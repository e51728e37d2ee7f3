"""`randomize`: the numbers that an attribute takes, and a wrapper that draws them."""

import inspect
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import gymnasium as gym
import numpy as np

from rl_runner.envs.episodes import ScoreKeeper
from rl_runner.envs.layers import holder_of, layers_in
from rl_runner.envs.making.factory import Recipe
from rl_runner.envs.making.keyword_arguments import kinds_of, parameters_of
from rl_runner.envs.tensor_env import TensorEnv
from rl_runner.errors import InputError, did_you_mean


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    is_whole: bool
    """Only whole numbers are drawn, and both ends are among them."""

    def __str__(self) -> str:
        return f"a {'whole ' * self.is_whole}number from {self.low} to {self.high}"

    def at(self, share: float) -> float:
        """The value for a draw that is uniform in [0, 1)."""
        if self.is_whole:
            return min(self.low + int(share * (self.high - self.low + 1)), self.high)
        return self.low + share * (self.high - self.low)


def ranges_for(env: Any, recipe: Recipe) -> dict[str, Range]:
    """Those of the recipe's scenario, for one of its envs as it is made."""
    return {name: _range_for(env, recipe, name) for name in recipe.scenario.ranges}


def _range_for(env: Any, recipe: Recipe, name: str) -> Range:
    key, env_id = f"randomize.{name}", recipe.scenario.id
    if recipe.kind is gym.vector.VectorEnv:
        way_out = "Set vectorized=false" if recipe.scenario.is_vectorized else "Draw it in the env"
        raise InputError(
            f"{key} is for plain and tensor envs. {env_id} is a vector env, which may begin "
            f"episodes by itself, and has no attribute for each of its envs. {way_out}."
        )
    if name == "max_episode_steps" and recipe.kind is TensorEnv:
        raise InputError(f"{key}: a tensor env has one time limit for all of its rows.")
    declared = parameters_of(recipe.creator())
    if (holder := holder_of(env, name)) is None:
        known = _numeric_attributes(env)
        raise InputError(
            f"{key}: {env_id} has no attribute {name}"
            + (", although its constructor takes such an argument. " if name in declared else ". ")
            + (
                did_you_mean(name, known, "randomize.")
                if known
                else "It has none that is a number."
            )
        )
    value = getattr(holder, name)
    if not _is_a_number(value):
        raise InputError(
            f"{key}: that attribute of {env_id} is a {type(value).__name__}, and only a number can "
            "be drawn. Give the env a property that takes one number and sets it."
        )
    # env.g=10 makes an int of what is meant as any number.
    is_real = name in declared and float in kinds_of(declared[name], recipe.creator())
    low, high = recipe.scenario.ranges[name]
    are_whole = all(isinstance(each, Integral) for each in (value, low, high))
    return Range(low, high, are_whole and not is_real)


def _is_a_number(value: Any) -> bool:
    return isinstance(value, Real) or getattr(value, "ndim", None) == 0


def _numeric_attributes(env: Any) -> set[str]:
    """Without calling a property."""
    return {
        name
        for layer in layers_in(env)
        if not isinstance(layer, ScoreKeeper)
        for name in set(dir(layer)) - set(dir(TensorEnv))
        if not name.startswith("_") and _is_a_number(inspect.getattr_static(layer, name, None))
    }


@contextmanager
def putting_back(env: Any, names: Iterable[str]) -> Iterator[None]:
    """An env that was passed as an object is evaluated afterwards, and is the user's."""
    before = {name: getattr(holder_of(env, name), name) for name in names}
    try:
        yield
    finally:
        for name, value in before.items():
            with suppress(AttributeError):  # a property without a setter, which is refused
                setattr(holder_of(env, name), name, value)


class Randomized(gym.Wrapper):
    """Outermost. Its generators follow from the seed of the env's first reset, and are saved and
    restored as any wrapper's, so an episode that is played again gets the same values.
    """

    def __init__(self, env: gym.Env, ranges: Mapping[str, Range]) -> None:
        super().__init__(env)
        self._ranges = ranges
        self._drawn: dict[str, float] = {}
        self._repeated: dict[str, float] = {}
        self._seed(0)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if seed is not None:
            self._seed(seed)
        drawn = {name: self._ranges[name].at(each.random()) for name, each in self._streams.items()}
        self._drawn, self._repeated = self._repeated or drawn, {}
        for name, value in self._drawn.items():
            setattr(holder_of(self.env, name), name, value)
        return self.env.reset(seed=seed, options=options)

    def repeat(self, values: Mapping[str, float]) -> None:
        """The next reset sets these in place of its own."""
        self._repeated = dict(values)

    def _seed(self, seed: int) -> None:
        """A stream for each, so that one attribute's values do not depend on the others."""
        self._streams = {
            name: np.random.default_rng([seed, zlib.crc32(f"randomize {name}".encode())])
            for name in self._ranges
        }
