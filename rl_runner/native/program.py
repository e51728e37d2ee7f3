"""Compiled code bound to one algorithm's own tensors, which it updates in place."""

import ctypes
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from rl_runner.native.codegen import Code
from rl_runner.native.graph import Call, View


class Program:
    def __init__(self, code: Code, library: ctypes.PyDLL) -> None:
        self.code = code
        self.arena = torch.zeros(code.arena_size + 8, dtype=torch.uint8)
        self.storages = {m: m.storage for m in code.state if m.storage is not None}
        numbers = (ctypes.c_double * len(code.numbers))(*code.numbers)
        state = (ctypes.c_void_p * len(code.state))(*(s.data_ptr() for s in self.storages.values()))
        self.templates = [torch.empty(view.shape, dtype=view.dtype) for view in code.outputs]
        self.steps: list[Callable[..., bool] | Call] = []
        for step in code.steps:
            if isinstance(step, str):
                function = library[step]
                function.argtypes = [ctypes.c_void_p] * (3 + len(code.inputs) + len(code.outputs))
                function.restype = ctypes.c_bool
                self.steps.append(partial(function, self.arena.data_ptr(), numbers, state))
            else:
                self.steps.append(step.call)

    def __call__(self, inputs: list[Tensor]) -> list[Tensor]:
        """Run on inputs of the traced shapes and dtypes. The outputs are new tensors."""
        outputs = list(map(torch.empty_like, self.templates))
        passed = [*map(Tensor.contiguous, inputs), *outputs]
        addresses = list(map(Tensor.data_ptr, passed))
        for step in self.steps:
            if isinstance(step, Call):
                self._run_in_torch(step, passed)
            elif step(*addresses):
                raise IndexError("An index in a compiled kernel is out of range.")
        return outputs

    def _run_in_torch(self, call: Call, passed: list[Tensor]) -> None:
        def resolve(value: Any) -> Any:
            if isinstance(value, list):
                return [resolve(item) for item in value]
            return self._tensor(value, passed) if isinstance(value, View) else value

        given = {name: resolve(value) for name, value in call.arguments.items()}
        with torch.set_grad_enabled(call.with_grad):
            result = call.operation(**given)
        results = result if isinstance(result, tuple | list) else [result]
        arguments = call.views()
        for view, tensor in zip(call.results, results, strict=True):
            if view is not None and view not in arguments:
                self._tensor(view, passed).copy_(tensor)

    def _tensor(self, view: View, passed: list[Tensor]) -> Tensor:
        memory, offset = view.memory, view.offset
        if memory.kind == "temporary":
            storage = self.arena.untyped_storage()
            offset += self.code.offsets[memory] // view.dtype.itemsize
        elif memory.kind == "state":
            storage = self.storages[memory]
        else:
            given = passed[self.code.inputs.index(memory)]
            storage, offset = given.untyped_storage(), offset + int(given.storage_offset())
        return torch.empty(0, dtype=view.dtype).set_(storage, offset, view.shape, view.strides)
