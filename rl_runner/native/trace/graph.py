"""A traced kernel: a straight list of torch operations on strided views of memory."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from rl_runner.core.randomness import Sample, Stream
from rl_runner.core.torch_internals import schema_of

Author = Literal["library", "user", "env"]
"""Whose code made a call. All that happens in a tensor env's step is the env's."""


@dataclass(eq=False)
class Memory:
    """`state` outlives a call (weights, moments); a `temporary` lives inside one."""

    kind: Literal["input", "output", "state", "temporary"]
    nbytes: int
    storage: torch.UntypedStorage | None = None
    """Where state is."""
    holds_weights: bool = False


@dataclass(frozen=True)
class View:
    """A tensor's place in a Memory. Offset and strides count elements."""

    memory: Memory
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @classmethod
    def contiguous(
        cls, kind: Literal["output", "temporary"], shape: Sequence[int], dtype: torch.dtype
    ) -> "View":
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return cls(Memory(kind, math.prod(shape) * dtype.itemsize), dtype, tuple(shape), strides)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_in_order(self) -> bool:
        """Whether it has no gaps, and its last axis runs fastest."""
        own = self.squeezed()
        return own.strides == View.contiguous("temporary", own.shape, self.dtype).strides

    def tensor_in(self, storage: torch.UntypedStorage, start: int = 0) -> Tensor:
        """Given that its memory begins `start` elements into the storage."""
        empty = torch.empty(0, dtype=self.dtype)
        return empty.set_(storage, start + self.offset, self.shape, self.strides)

    def broadcast_to(self, shape: Sequence[int]) -> "View":
        own = [
            0 if side == 1 else step for side, step in zip(self.shape, self.strides, strict=True)
        ]
        return replace(self, shape=tuple(shape), strides=(*[0] * (len(shape) - len(own)), *own))

    def narrow(self, axis: int, start: int, length: int) -> "View":
        shape = (*self.shape[:axis], length, *self.shape[axis + 1 :])
        return replace(self, shape=shape, offset=self.offset + start * self.strides[axis])

    def with_new_axes(self, axes: Sequence[int]) -> "View":
        """Axes of length 1 at these places of the result."""
        shape, strides = list(self.shape), list(self.strides)
        for axis in sorted(axes):
            shape.insert(axis, 1)
            strides.insert(axis, 0)
        return replace(self, shape=tuple(shape), strides=tuple(strides))

    def squeezed(self) -> "View":
        """Without its axes of length 1."""
        kept = [axis for axis, side in enumerate(self.shape) if side != 1]
        shape, strides = (tuple(each[axis] for axis in kept) for each in (self.shape, self.strides))
        return View(self.memory, self.dtype, shape, strides, self.offset)

    def permuted(self, axes: Iterable[int]) -> "View":
        shape, strides = zip(*((self.shape[a], self.strides[a]) for a in axes), strict=True)
        return replace(self, shape=shape, strides=strides)

    def transposed(self) -> "View":
        shape, strides = self.shape, self.strides
        return replace(
            self,
            shape=(*shape[:-2], shape[-1], shape[-2]),
            strides=(*strides[:-2], strides[-1], strides[-2]),
        )


@dataclass(eq=False)
class Call:
    """`arguments` holds every argument by its name in the schema, with Views for tensors."""

    operation: Any
    arguments: dict[str, Any]
    results: list[View | None]
    with_grad: bool = False
    """Some operations, such as an LSTM's, give what their backward needs only in this mode."""
    author: Author = "library"
    is_exact: bool = False
    """Whether it must give torch's very bits."""
    condition: View | None = None
    """Nothing depends on its results unless this is true."""
    place: str = ""
    """Where it was made, for a message."""

    @cached_property
    def name(self) -> str:
        """The same for `add` and `add_`: the results say where each writes."""
        namespace, _, name = schema_of(self.operation).name.partition("::")
        return name.removesuffix("_") if namespace == "aten" else f"{namespace}::{name}"

    @property
    def is_in_place(self) -> bool:
        return schema_of(self.operation).is_mutable

    def views(self) -> list[View]:
        return _views_in(self.arguments.values())

    def written(self) -> list[View]:
        """The arguments that it changes in place."""
        declared = schema_of(self.operation).arguments
        names = [item.name for item in declared if item.alias_info and item.alias_info.is_write]
        return _views_in(map(self.arguments.get, names))

    def targets(self) -> list[View]:
        return [*filter(None, self.results), *self.written()]

    def in_torch(self, tensor_of: Callable[[View], Tensor]) -> Callable[[], None]:
        """A function that has torch carry it out, on the tensors that stand for its views."""
        given = {name: with_views(tensor_of, value) for name, value in self.arguments.items()}
        arguments = self.views()
        targets = [None if v in arguments else with_views(tensor_of, v) for v in self.results]
        condition = with_views(tensor_of, self.condition)

        def run() -> None:
            if condition is not None and not condition:
                return
            with torch.set_grad_enabled(self.with_grad):
                result = self.operation(**given)
            results = result if isinstance(result, tuple | list) else [result]
            for target, tensor in zip(targets, results, strict=True):
                if target is not None:
                    target.copy_(tensor)

        return run


def with_views(function: Callable[[View], Any], value: Any) -> Any:
    """An argument or a list of them, with what the function gives in place of each View."""
    if isinstance(value, list):
        return [with_views(function, item) for item in value]
    return function(value) if isinstance(value, View) else value


def _views_in(values: Iterable[Any]) -> list[View]:
    lists = (value if isinstance(value, list) else [value] for value in values)
    return [item for items in lists for item in items if isinstance(item, View)]


class Draw(NamedTuple):
    """Noise that is drawn before each call."""

    stream: Stream
    sample: Sample
    memory: Memory
    make: Callable[[], object]


@dataclass
class Graph:
    inputs: list[Memory] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    outputs: list[View] = field(default_factory=list)
    state: list[tuple[torch.UntypedStorage, torch.dtype]] = field(default_factory=list)
    """All the memory that it touches and that outlives a call."""
    generators: list[torch.Generator] = field(default_factory=list)
    draws: list[Draw] = field(default_factory=list)

    @property
    def is_an_update(self) -> bool:
        changes = (call.written() for call in self.calls if call.author != "env")
        return any(view.memory.holds_weights for views in changes for view in views)
