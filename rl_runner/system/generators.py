"""The state of any library's random generator, as plain data."""

import random
import sys
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np


def is_generator(value: Any) -> bool:
    kinds = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)
    torch = sys.modules.get("torch")  # an env's worker process does without it
    is_seedable = not isinstance(value, random.SystemRandom)
    return isinstance(value, (*kinds, *([torch.Generator] if torch else []))) and is_seedable


def global_generators() -> dict[str, Any]:
    """Those that the functions of `random`, `np.random` and `torch` draw from."""
    found: dict[str, Any] = {"python": random, "numpy": np.random}
    torch = sys.modules.get("torch")
    return found | ({"torch": torch.default_generator} if torch else {})


def seed_global(name: str, seed: int) -> None:
    generator = global_generators()[name]
    (generator.manual_seed if name == "torch" else generator.seed)(seed)


def bookmark_of(generator: Any) -> Callable[[], None]:
    """Gives a function that puts it back as it is now. Much faster than by plain data."""
    source = generator.bit_generator if isinstance(generator, np.random.Generator) else generator
    if isinstance(source, np.random.BitGenerator):
        return partial(setattr, source, "state", source.state)
    if isinstance(source, random.Random) or source is random:
        return partial(source.setstate, source.getstate())
    return partial(source.set_state, source.get_state())


def generator_state(generator: Any) -> Any:
    source = generator.bit_generator if isinstance(generator, np.random.Generator) else generator
    if isinstance(source, np.random.BitGenerator):
        return _without_arrays(source.state)
    if isinstance(source, np.random.RandomState) or source is np.random:
        return _without_arrays(source.get_state(legacy=False))
    if isinstance(source, random.Random | ModuleType):
        version, words, spare = source.getstate()
        return [version, list(words), spare]
    return source.get_state().tolist()


def set_generator_state(generator: Any, state: Any) -> None:
    source = generator.bit_generator if isinstance(generator, np.random.Generator) else generator
    if isinstance(source, np.random.BitGenerator):
        source.state = state
    elif isinstance(source, np.random.RandomState) or source is np.random:
        source.set_state(state)
    elif isinstance(source, random.Random | ModuleType):
        source.setstate((state[0], tuple(state[1]), state[2]))
    else:
        source.set_state(source.get_state().new_tensor(state))


def _without_arrays(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _without_arrays(value) for key, value in state.items()}
    return state.tolist() if isinstance(state, np.ndarray | np.generic) else state
