"""The state of any library's random generator, as plain data."""

import random
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

_KINDS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)


def is_generator(value: Any) -> bool:
    if isinstance(value, _KINDS):
        return not isinstance(value, random.SystemRandom)
    # An env's worker process does without torch.
    return getattr(sys.modules.get("torch"), "Generator", None) in type(value).__mro__


def global_generators() -> dict[str, Any]:
    """Those that the functions of `random`, `np.random` and `torch` draw from."""
    found: dict[str, Any] = {"python": random, "numpy": np.random}
    torch = sys.modules.get("torch")
    return found | ({"torch": torch.default_generator} if torch else {})


def seed_global(name: str, seed: int) -> None:
    generator = global_generators()[name]
    (generator.manual_seed if name == "torch" else generator.seed)(seed)


def bookmark_of(generator: Any) -> Callable[[], None]:
    """Gives a function that puts it back as it is now."""
    if hasattr(generator, "manual_seed"):  # torch's state takes long to turn into a list
        return partial(generator.set_state, generator.get_state())
    return partial(set_generator_state, generator, generator_state(generator))


def generator_state(generator: Any) -> Any:
    source = generator.bit_generator if isinstance(generator, np.random.Generator) else generator
    if source is np.random or isinstance(source, np.random.RandomState):
        return _without_arrays(source.get_state(legacy=False))
    if isinstance(source, np.random.BitGenerator):
        return _without_arrays(source.state)
    if source is random or isinstance(source, random.Random):
        version, words, spare = source.getstate()
        return [version, list(words), spare]
    return source.get_state().tolist()


def set_generator_state(generator: Any, state: Any) -> None:
    source = generator.bit_generator if isinstance(generator, np.random.Generator) else generator
    if source is np.random or isinstance(source, np.random.RandomState):
        source.set_state(state)
    elif isinstance(source, np.random.BitGenerator):
        source.state = state
    elif source is random or isinstance(source, random.Random):
        source.setstate((state[0], tuple(state[1]), state[2]))
    else:
        source.set_state(source.get_state().new_tensor(state))


def _without_arrays(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _without_arrays(value) for key, value in state.items()}
    return state.tolist() if isinstance(state, np.ndarray | np.generic) else state
