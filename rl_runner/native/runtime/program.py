"""Compiled code bound to one algorithm's own tensors, which it updates in place."""

import ctypes
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from rl_runner.native.emit.cpp import Code
from rl_runner.native.lower.adam_and_dropout import GENERATOR
from rl_runner.native.lower.statements import Statement, TorchStatement
from rl_runner.native.trace.graph import Call, View


class Program:
    def __init__(self, code: Code, library: ctypes.PyDLL) -> None:
        self.code = code
        self.arena = torch.zeros(code.arena_size + 8, dtype=torch.uint8)
        self.generator_state = torch.get_rng_state()
        self.storages = {m: m.storage for m in code.state if m.storage is not None}
        self.storages[GENERATOR] = self.generator_state.untyped_storage()
        self.templates = [torch.empty(view.shape, dtype=view.dtype) for view in code.outputs]
        self._numbers = (ctypes.c_double * len(code.numbers))(*code.numbers)
        self._passed = slice(2, 2 + len(code.inputs) + len(code.outputs))
        self._table = (ctypes.c_void_p * (self._passed.stop + len(code.state)))(
            self.arena.data_ptr(), ctypes.addressof(self._numbers)
        )
        self._table[self._passed.stop :] = [self.storages[m].data_ptr() for m in code.state]
        self._draws = [draw.make for draw in code.draws]
        self._steps = [
            self._in_torch(step.call)
            if isinstance(step, TorchStatement)
            else self._native(library[f"step{index}"], step)
            for index, step in enumerate(code.steps)
        ]

    def __call__(self, inputs: list[Tensor]) -> list[Tensor]:
        """Run on inputs of the traced shapes and dtypes. The outputs are new tensors."""
        outputs = list(map(torch.empty_like, self.templates))
        self.bind([*map(Tensor.contiguous, inputs), *outputs])
        self.run()
        return outputs

    def bind(self, passed: list[Tensor]) -> None:
        """The inputs, then the outputs, of every `run` from now on. They are contiguous."""
        self.passed = passed
        self._table[self._passed] = list(map(Tensor.data_ptr, passed))

    def run(self) -> None:
        for draw in self._draws:
            draw()
        for step in self._steps:
            if step():
                raise IndexError(
                    "An index in a compiled kernel is out of range. compile=false shows the line."
                )

    def _native(self, function: Any, statements: list[Statement]) -> Callable[[], bool]:
        function.restype = ctypes.c_bool
        native = partial(function, self._table)
        draws = any(GENERATOR in statement.writes for statement in statements)
        return partial(self._with_generator, native) if draws else native

    def _with_generator(self, native: Callable[[], bool]) -> bool:
        self.generator_state.copy_(torch.get_rng_state())
        failed = native()
        torch.set_rng_state(self.generator_state)
        return failed

    def _in_torch(self, call: Call) -> Callable[[], None]:
        if any(view.memory.kind == "input" for view in call.views()):  # which move
            return lambda: self._bound(call)()
        return self._bound(call)

    def _bound(self, call: Call) -> Callable[[], None]:
        def resolve(value: Any) -> Any:
            if isinstance(value, list):
                return [resolve(item) for item in value]
            return self._tensor(value) if isinstance(value, View) else value

        given = {name: resolve(value) for name, value in call.arguments.items()}
        arguments = call.views()
        targets = [None if view in arguments else resolve(view) for view in call.results]

        def run() -> None:
            with torch.set_grad_enabled(call.with_grad):
                result = call.operation(**given)
            results = result if isinstance(result, tuple | list) else [result]
            for target, tensor in zip(targets, results, strict=True):
                if target is not None:
                    target.copy_(tensor)

        return run

    def _tensor(self, view: View) -> Tensor:
        memory, offset = view.memory, view.offset
        if memory.kind == "temporary":
            storage = self.arena.untyped_storage()
            offset += self.code.offsets[memory] // view.dtype.itemsize
        elif memory.kind == "state":
            storage = self.storages[memory]
        else:
            given = self.passed[self.code.inputs.index(memory)]
            storage, offset = given.untyped_storage(), offset + int(given.storage_offset())
        return torch.empty(0, dtype=view.dtype).set_(storage, offset, view.shape, view.strides)
