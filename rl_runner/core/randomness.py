"""Named random streams, all spawned from the run's one seed."""

import math
import random
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from rl_runner.core.tensors import CPU, to_tensors

_FLOAT = np.dtype(np.float32)

Sample = Callable[..., Any]
DRAW_TRACER: ContextVar[Callable[["Stream", Sample, bool], Tensor] | None] = ContextVar(
    "tracer", default=None
)
"""While a kernel is traced, it notes each draw, which native code then makes before every call."""


def stream_seed(seed: int, name: str, index: int = 0) -> int:
    """A seed for one named use. 31 bits, which every env and library takes."""
    sequence = np.random.SeedSequence(seed, spawn_key=(zlib.crc32(name.encode()), index))
    return int(sequence.generate_state(1)[0] >> 1)


class Stream:
    """One source of noise. It draws on the CPU, so every device sees the same numbers."""

    def __init__(self, seed: int, name: str, device: torch.device = CPU) -> None:
        self.generator = np.random.default_rng([seed, zlib.crc32(name.encode())])
        self.device = device

    def normal(self, *shape: int) -> Tensor:
        return self.draw(partial(Generator.standard_normal, size=shape, dtype=_FLOAT), fills=True)

    def uniform(self, *shape: int) -> Tensor:
        return self.draw(partial(Generator.random, size=shape, dtype=_FLOAT), fills=True)

    def gumbel(self, *shape: int) -> Tensor:
        return self.draw(partial(_gumbel, size=shape, dtype=_FLOAT))

    def permutation(self, size: int) -> Tensor:
        return self.draw(lambda generator: generator.permutation(size))

    def draw(self, sample: Sample, fills: bool = False) -> Tensor:
        """`sample` takes NumPy's generator. If it `fills`, it also takes an array as `out`."""
        if (tracer := DRAW_TRACER.get()) is not None:
            return tracer(self, sample, fills)
        return to_tensors(sample(self.generator), self.device)

    def draw_ahead(self, samples: Sequence[Any], turns: int) -> list[np.ndarray]:
        """For each sample [turns, ...], as if they were all drawn in order at every turn."""
        kind, *others = {getattr(sample, "func", None) for sample in samples}
        if others or kind not in (Generator.standard_normal, Generator.random, _gumbel):
            drawn = [[sample(self.generator) for sample in samples] for _ in range(turns)]
            return list(map(np.stack, zip(*drawn, strict=True)))
        shapes = [sample.keywords["size"] for sample in samples]
        ends = list(accumulate(map(math.prod, shapes), initial=0))
        numbers = kind(self.generator, size=(turns, ends[-1]), dtype=_FLOAT)
        places = zip(pairwise(ends), shapes, strict=True)
        return [numbers[:, start:end].reshape(turns, *shape) for (start, end), shape in places]

    def state_dict(self) -> dict[str, Any]:
        return dict(self.generator.bit_generator.state)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.generator.bit_generator.state = state


def _gumbel(generator: Generator, size: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    return generator.gumbel(0, 1, size).astype(dtype)


class GlobalGenerators:
    """Python's, NumPy's and torch's global generators, which users' envs and networks may use."""

    def state_dict(self) -> dict[str, Any]:
        name, key, *rest = np.random.get_state()
        return {
            "python": random.getstate(),
            "numpy": (name, np.asarray(key).tolist(), *rest),
            "torch": torch.get_rng_state(),
            **({"cuda": torch.cuda.get_rng_state()} if torch.cuda.is_initialized() else {}),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        random.setstate(state["python"])
        np.random.set_state(state["numpy"])
        torch.set_rng_state(state["torch"].clone())
        if "cuda" in state and torch.cuda.is_initialized():
            torch.cuda.set_rng_state(state["cuda"].clone())


@contextmanager
def seeded_globals(seed: int, name: str) -> Iterator[None]:
    """Seed the global generators from a named stream, and put them back afterwards."""
    generators = GlobalGenerators()
    before = generators.state_dict()
    random.seed(stream_seed(seed, name, 0))
    np.random.seed(stream_seed(seed, name, 1))
    torch.default_generator.manual_seed(stream_seed(seed, name, 2))
    if "cuda" in before:
        torch.cuda.manual_seed(stream_seed(seed, name, 3))
    try:
        yield
    finally:
        generators.load_state_dict(before)
