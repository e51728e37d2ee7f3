"""The policy as a function of flat arrays of floats, and that function in C."""

import math
import traceback
from collections.abc import Iterable
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from rl_runner.core.tensors import leaves_of
from rl_runner.errors import RunError
from rl_runner.native.emit.c99 import PlainC
from rl_runner.native.trace.freezing import frozen
from rl_runner.native.trace.nesting import UntraceableError
from rl_runner.native.trace.tracing import trace
from rl_runner.spaces.actions import discrete_ranges

_LARGEST_WHOLE_FLOAT = 2**24

Rows = dict[str, np.ndarray]
"""For some of the function's arguments, a row for each example."""


class Part(NamedTuple):
    name: str
    space: Any

    @property
    def size(self) -> int:
        return math.prod(self.space.shape)

    @property
    def is_whole(self) -> bool:
        return bool(self.space.dtype.kind != "f")

    @property
    def is_category(self) -> bool:
        return not isinstance(self.space, Box)

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and the highest value of each of its numbers."""
        if not self.is_category:
            return self.space.low.ravel().astype(float), self.space.high.ravel().astype(float)
        starts, counts = discrete_ranges(self.space)
        return starts.astype(float), starts + counts - 1.0


class Arguments(NamedTuple):
    """Those of `policy_act`. A mask or a state that the policy does not have is of size 0."""

    observation: list[Part]
    action: list[Part]
    mask_size: int
    state_size: int

    @property
    def sizes(self) -> dict[str, int]:
        """Of those that it has, in their order."""
        sizes = {
            "observation": sum(part.size for part in self.observation),
            "action": sum(part.size for part in self.action),
            "mask": self.mask_size,
            "state": self.state_size,
        }
        return {name: size for name, size in sizes.items() if size}

    @property
    def inputs(self) -> list[str]:
        return [name for name in self.sizes if name != "action"]

    @property
    def outputs(self) -> list[str]:
        return [name for name in self.sizes if name in ("action", "state")]

    def rows_of(self, inputs: list[np.ndarray], outputs: list[np.ndarray]) -> tuple[Rows, Rows]:
        """From a batch for each part, with those of the mask and the state last."""
        return (
            _end_to_end(self.inputs, inputs, len(self.observation)),
            _end_to_end(self.outputs, outputs, len(self.action)),
        )


def _end_to_end(names: list[str], batches: list[np.ndarray], parts_of_the_first: int) -> Rows:
    rows = [batch.reshape(len(batch), -1).astype(np.float32) for batch in batches]
    joined = [np.hstack(rows[:parts_of_the_first]), *rows[parts_of_the_first:]]
    return dict(zip(names, joined, strict=True))


def function_in_c(module: nn.Module, arguments: Arguments, examples: Rows) -> PlainC:
    """`module` has an input and an output for each part. `examples` has rows for each input."""
    _require_exact_in_floats([*arguments.observation, *arguments.action])
    names = {id(layer): name for name, layer in module.policy.named_modules() if name}  # type: ignore[union-attr]

    def act(observation: Tensor, *others: Tensor) -> tuple[Tensor, ...]:
        parts = observation.split([part.size for part in arguments.observation], dim=1)
        outputs = leaves_of(module(*map(_as_part, parts, arguments.observation), *others))
        count = len(arguments.action)
        action = torch.cat([part.reshape(1, -1).float() for part in outputs[:count]], dim=1)
        return action, *(state.float() for state in outputs[count:])

    given = tuple(torch.tensor(examples[name][:1]) for name in arguments.inputs)
    had_mkldnn, torch.backends.mkldnn.enabled = torch.backends.mkldnn.enabled, False  # type: ignore[assignment]
    try:
        # Without torch's fused kernels, an LSTM and attention are ordinary operations.
        with torch.no_grad(), sdpa_kernel(SDPBackend.MATH):
            graph, _ = trace(act, given, lambda: _layer_among(traceback.walk_stack(None), names))
        return PlainC(frozen(graph), arguments.inputs, arguments.outputs)
    except UntraceableError as error:
        place = _layer_among(reversed(list(traceback.walk_tb(error.__traceback__))), names)
        raise RunError(
            f"the policy has no form in C, since {error}{place}. docs/c-export.md lists what has."
        ) from error
    finally:
        torch.backends.mkldnn.enabled = had_mkldnn


def _as_part(numbers: Tensor, part: Part) -> Tensor:
    if part.is_category or part.space.dtype == np.uint8:
        # C leaves open what becomes of a float that the whole type does not hold.
        bounds = part.bounds() if part.is_category else (0, 255)
        numbers = numbers.nan_to_num().round().clamp(*(torch.tensor(b).float() for b in bounds))
    return numbers.reshape(1, *part.space.shape)


def _require_exact_in_floats(parts: Iterable[Part]) -> None:
    for part in parts:
        if part.is_category and np.abs(part.bounds()).max() > _LARGEST_WHOLE_FLOAT:
            raise RunError(
                f"the policy has no form in C, since {part.name} has values beyond "
                f"{_LARGEST_WHOLE_FLOAT:,}, which floats do not tell apart."
            )


def _layer_among(frames: Iterable[tuple[FrameType, int]], names: dict[int, str]) -> str:
    """The end of a sentence about the innermost layer that is running."""
    for frame, _ in frames:
        if id(layer := frame.f_locals.get("self")) in names:
            return f", in the layer {names[id(layer)]} ({type(layer).__name__})"
    return ""
