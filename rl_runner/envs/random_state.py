"""An env's sources of randomness: with them and its actions, an episode can be played again."""

import json
import random
from typing import Any, NamedTuple

import numpy as np


class RandomState(NamedTuple):
    generators: dict[str, Any]
    """By attribute: `np_random`, and any generator of its own that the env holds."""
    emulator: bytes

    def generators_as_text(self) -> str:
        return json.dumps(self.generators, default=np.ndarray.tolist)


def capture(env: Any) -> RandomState:
    """Exact only just before a reset: ALE's clone of a game in progress is not."""
    generators: dict[str, Any] = {}
    for name, value in vars(env).items():
        kind = type(value)
        if kind is np.random.Generator:
            generators[name] = value.bit_generator.state
        elif kind is np.random.RandomState:
            generators[name] = value.get_state(legacy=False)
        elif kind is random.Random:
            generators[name] = value.getstate()
    is_atari = hasattr(env, "ale") and hasattr(env, "clone_state")
    return RandomState(
        generators, env.clone_state(include_rng=True).serialize() if is_atari else b""
    )


def restore(env: Any, state: RandomState) -> None:
    for name, saved in state.generators.items():
        generator = getattr(env, name)
        if isinstance(generator, np.random.Generator):
            generator.bit_generator.state = saved
        elif isinstance(generator, np.random.RandomState):
            generator.set_state(saved)
        else:
            generator.setstate((saved[0], tuple(saved[1]), saved[2]))
    if state.emulator:
        from ale_py import ALEState

        env.restore_state(ALEState(state.emulator))
