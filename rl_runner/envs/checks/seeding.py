"""Envs whose `reset` seeds a generator even when it is given no seed. They get one each time.

With None, such an env takes a seed from the system, or plays the same episode again.
"""

import random
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from traceback import walk_stack
from types import FrameType
from typing import Any

import gymnasium as gym
import numpy as np

from rl_runner.envs.restoring.inner_state import held_by, tables_in
from rl_runner.system.generators import (
    generator_state,
    global_generators,
    is_generator,
    seed_global,
)
from rl_runner.system.object_graph import differing

_REPEATS = 12
_SEEN = "observation"


class ResetTrial:
    """Resets an env that has had a seed before. `stack` makes an array of an observation."""

    def __init__(self, env: gym.Env, stack: Any, shared: Sequence[Any]) -> None:
        self.env, self.stack, self.shared = env, stack, shared
        self.tables = tables_in(held_by(env))
        self.entropy = 0
        """How often the last reset asked the system for a seed."""
        self.spaces_count = False
        """Many an env seeds its spaces, and never draws from them."""

    def needs_seeds(self, play: Callable[[], Any]) -> bool:
        """`play` plays a few steps."""
        with self._listening():
            play()
        first, entropy = self._reset(None), self.entropy
        if entropy:
            self._reset(0)
            # RandomState(1) asks too, and then ignores the answer.
            if entropy > self.entropy or self._varies_after_a_seed():
                return True
        second = self._reset(None)
        stuck = first.keys() - differing(first, second)
        if not stuck or stuck.isdisjoint(following := differing(self._reset(0), self._reset(1))):
            return False
        if stuck & set(following) - {_SEEN}:
            return True
        # A level that np_random makes only from a seed is meant to last.
        is_meant = self.env.unwrapped.np_random.random() != np.random.default_rng(1).random()
        return not is_meant and len({self._reset(None)[_SEEN] for _ in range(_REPEATS)}) == 1

    def borrowed(self) -> tuple[str, ...]:
        """The global generators that a reset touches."""
        generators = global_generators()
        for name in generators:
            seed_global(name, 1)
        before = {name: generator_state(each) for name, each in generators.items()}
        self.env.reset(seed=0)
        return tuple(n for n, each in generators.items() if generator_state(each) != before[n])

    def _varies_after_a_seed(self) -> bool:
        def pair() -> tuple[Any, Any]:
            for name in global_generators():
                seed_global(name, 0)
            return self._reset(0), self._reset(None)

        seeded, unseeded = pair()
        for _ in range(_REPEATS):
            seeded_again, unseeded_again = pair()
            if set(differing(unseeded, unseeded_again)) - set(differing(seeded, seeded_again)):
                return True
        return False

    def _reset(self, seed: int | None) -> dict[str, Any]:
        """The observation, and the state of each generator that the reset has touched.

        All are moved on first, so that one which is as after the last reset has been set back.
        """
        for generator in self._generators().values():
            getattr(generator, "random", int)()
        before = {path: generator_state(each) for path, each in self._generators().items()}
        with self._listening():
            observation, _ = self.env.reset(seed=seed)
        after = {path: generator_state(each) for path, each in self._generators().items()}
        touched = {path: after.get(path) for path in differing(before, after)}
        return touched | {_SEEN: self.stack(observation).tobytes()}

    def _generators(self) -> dict[str, Any]:
        items = held_by(self.env, without=self.tables)
        held = {item.path: item.value for item in items if is_generator(item.value)}
        return held | global_generators() | {str(n): each for n, each in enumerate(self.shared)}

    @contextmanager
    def _listening(self) -> Iterator[None]:
        self.entropy, tracer = 0, sys.gettrace()
        sys.settrace(self._on_call)
        try:
            yield
        finally:
            sys.settrace(tracer)

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> None:
        """Python's generators are seeded by the first of these, and NumPy's through the second."""
        if frame.f_code is random.Random.seed.__code__:
            self.entropy += frame.f_locals["a"] is None
        elif frame.f_code is random.SystemRandom.getrandbits.__code__:
            is_for_a_space = any(_is_of_a_space(caller) for caller, _ in walk_stack(frame))
            self.entropy += self.spaces_count or not is_for_a_space
        elif frame.f_code.co_name == "sample" and _is_of_a_space(frame):
            self.spaces_count = True


def _is_of_a_space(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("gymnasium.spaces.")
