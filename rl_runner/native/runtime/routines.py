"""Several kernels and the Python between them as one native call, from arrays to arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl_runner.core.tensors import leaves_of, mapped, to_array, to_tensors
from rl_runner.native.runtime.backends import Kernel, NativeBackend
from rl_runner.native.trace.nesting import UntraceableError

_FREE_CHANGES, _CALLS_FOR_A_CHANGE = 2, 1000
_MOST_TURNS_BETWEEN_CHECKS = 2**17  # a comparison takes as long as a thousand of them
_MOST_BYTES_AHEAD = 2**19  # which stay in the cache
FEWEST_CALLS_AT_ONCE = 4
"""Fewer do not repay `for_each`."""


class Routine:
    """Calls `function(owner, *tensors)`. The owner has a `device`, and a `backend` or None.

    If the function breaks a kernel's rules, or calls a user's method outside every kernel, it runs
    as Python from then on, and the kernels that it calls stay native. Arrays may have fewer rows
    than at the first call, and the result may then have rows to spare.
    """

    def __init__(
        self, name: str, owner: Any, function: Callable[..., Any], env: Any = None
    ) -> None:
        """`env` is the tensor env that it steps, if any."""
        self.name, self.owner, self.function, self.env = name, owner, function, env
        self.is_apart, self.changes, self.earlier_calls = False, 0, 0
        self._kernel: Kernel | None = None
        self._outputs: list[np.ndarray] = []
        self._feeds_itself = False

    def __call__(self, *arrays: np.ndarray | None) -> Any:
        backend = self.owner.backend
        if backend is not None and not self.is_apart:
            try:
                return self._natively(backend, arrays)
            except UntraceableError as error:
                self.is_apart = True
                say = backend.note if self.env is None else backend.warn
                say(f"{self.name} is not compiled as a whole, which is slower: {error}.")
        device = self.owner.device
        tensors = [None if array is None else to_tensors(array, device) for array in arrays]
        return mapped(_as_array, self.function(self.owner, *tensors))

    def repeat(self, most: int, *arrays: np.ndarray, explain: Callable[[Any], object]) -> Any:
        """Some calls, and at least one. The result has the rows of each after those of the last.

        The function's first tensors are the next call's arguments. A lone number counts as a row.
        If a call fails, `explain` gets the result of those before it, and may raise the cause.
        """
        if not (self._feeds_itself and (kernel := self._ready_kernel())):
            return self(*arrays)
        kernel.most_between_checks = _MOST_TURNS_BETWEEN_CHECKS
        if not (turns := kernel.take_turns(most)):
            return self(*arrays)
        outputs, inputs = kernel.outputs_for(turns + 1), []
        for (_, index, field), rows in zip(self._fillings, outputs, strict=False):
            rows.numpy()[0] = arrays[index][field] if field else arrays[index]
            inputs.append(rows)
        outputs = [rows[1:] for rows in outputs]

        def result_of(count: int) -> Any:
            done = (rows[:count] for rows in outputs)
            return kernel.build(rows.flatten(0, min(rows.ndim - 1, 1)).numpy() for rows in done)

        try:
            kernel.program.repeat(turns, [*inputs, *outputs])
        except Exception:
            if kernel.program.turns_done:
                explain(result_of(kernel.program.turns_done))
            raise
        return result_of(turns)

    def for_each(self, most: int, arguments: Callable[[], Any]) -> tuple[int, Any]:
        """Some calls, and at least one, each on new `arguments`. Gives how many, and the last."""
        if kernel := self._ready_kernel():
            most = min(most, _MOST_BYTES_AHEAD // sum(each.nbytes for each in self._inputs))
        if not (kernel and most >= FEWEST_CALLS_AT_ONCE and (turns := kernel.take_turns(most))):
            return 1, self(*arguments())
        inputs = [each.new_empty(turns, *each.shape) for each in self._inputs]
        places = list(zip(map(Tensor.numpy, inputs), self._fillings, strict=True))
        for turn in range(turns):
            arrays = arguments()
            for rows, (_, index, field) in places:
                rows[turn] = arrays[index][field] if field else arrays[index]
        outputs = kernel.outputs_for(turns)
        kernel.program.repeat(turns, [*inputs, *outputs])
        return turns, kernel.build(rows[-1].numpy() for rows in outputs)

    def state_dict(self) -> dict[str, Any]:
        """Whole and apart it rounds differently, so a resume must come apart when this would."""
        kernel = self._kernel
        is_stale = kernel is not None and not kernel.guard.holds() and bool(kernel.guard.changes())
        return {
            "is_apart": self.is_apart,
            "changes": self.changes + is_stale,
            "earlier_calls": self.earlier_calls + (kernel.calls if kernel else 0),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def _ready_kernel(self) -> Kernel | None:
        kernel, is_whole = self._kernel, self.owner.backend is not None and not self.is_apart
        return kernel if is_whole and kernel and kernel.guard.holds() else None

    def _natively(self, backend: NativeBackend, arrays: tuple[Any, ...]) -> Any:
        kernel = self._kernel
        if kernel is None or not kernel.guard.holds():
            kernel = self._current(backend, arrays)
        for buffer, index, field in self._fillings:
            array = arrays[index][field] if field else arrays[index]
            buffer[: len(array)] = array
        kernel.calls += 1
        if kernel.calls < kernel.next_check:
            kernel.program.run()
            return kernel.build(map(np.ndarray.copy, self._outputs))
        try:
            result = backend.check(kernel, self._inputs)
        except UntraceableError as error:
            backend.give_way(self.owner, f"{self.name.lower()} cannot be traced: {error}")
            return self(*arrays)
        if kernel.checked_at:
            outputs = list(map(torch.empty_like, kernel.program.templates))
            kernel.program.bind([*self._inputs, *outputs])
            self._outputs = list(map(to_array, outputs))
            kinds = [[(t.shape, t.dtype) for t in side] for side in (self._inputs, outputs)]
            self._feeds_itself = kinds[0] == kinds[1][: len(self._inputs)]
        return mapped(_as_array, result)

    def _current(self, backend: NativeBackend, arrays: tuple[Any, ...]) -> Kernel:
        cause = "what it reads"
        if (stale := self._kernel) is not None:
            if not (changes := stale.guard.changes()):
                return stale
            self.changes, self.earlier_calls = self.changes + 1, self.earlier_calls + stale.calls
            self._kernel, self._feeds_itself, cause = None, False, changes[0]
            if others := [path for path in changes if not path.startswith("env.")]:  # a curriculum
                backend.count_change(
                    f"{others[0]} has changed, which is read in {self.name.lower()}"
                )
        else:
            self._make_buffers(arrays)
        if self.changes > _FREE_CHANGES + self.earlier_calls // _CALLS_FOR_A_CHANGE:
            raise UntraceableError(f"{cause} keeps changing in Python")
        self._kernel = backend.translate(
            self.function, self.owner, self._arguments, self.env, is_kernel=False
        )
        backend.routines[self] = self._kernel
        return self._kernel

    def _make_buffers(self, arrays: tuple[Any, ...]) -> None:
        self._arguments = tuple(None if a is None else to_tensors(a.copy()) for a in arrays)
        self._inputs: list[Tensor] = []
        self._fillings = []
        for index, (array, tensors) in enumerate(zip(arrays, self._arguments, strict=True)):
            if array is not None:
                for field, leaf in zip(array.dtype.names or [""], leaves_of(tensors), strict=True):
                    self._inputs.append(leaf)
                    self._fillings.append((leaf.numpy(), index, field))


def _as_array(tensor: Tensor) -> np.ndarray:
    """A copy, as a native call gives: its owner may write to the tensor while the array is held."""
    return to_array(tensor.detach() if tensor.requires_grad else tensor).copy()
