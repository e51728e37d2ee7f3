"""Compiled code bound to one algorithm's own tensors, which it updates in place."""

import ctypes
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from time import perf_counter
from typing import Any

import torch
from torch import Tensor

from rl_runner.native.emit.cpp import Code
from rl_runner.native.lower.adam_and_dropout import GENERATOR
from rl_runner.native.lower.statements import TorchStatement
from rl_runner.native.runtime.compiler import Compiler
from rl_runner.native.runtime.support import support
from rl_runner.native.trace.graph import Call, Draw, View
from rl_runner.system.machine import return_freed_memory

_SECONDS_IN_A_CALL = 0.05  # for which signals and the display wait
_LARGE_ARENA = 2**22


class Program:
    def __init__(self, code: Code, compiler: Compiler) -> None:
        self.code, self._support = code, support(compiler)
        self.arena = torch.empty(code.arena_size + 8, dtype=torch.uint8)
        self.generator_state = torch.get_rng_state()
        self.storages = {m: m.storage for m in code.state if m.storage is not None}
        self.storages[GENERATOR] = self.generator_state.untyped_storage()
        self.templates = [torch.empty(view.shape, dtype=view.dtype) for view in code.outputs]
        self.passed: list[Tensor] = []
        self.most_turns = 16
        """How many runs one `repeat` should make, going by the time that the last took."""
        self.turns_done = 0
        """Of the last `repeat`, also if it raised."""
        self._numbers = (ctypes.c_double * len(code.numbers))(*code.numbers)
        self._passed = slice(3, 3 + len(code.inputs) + len(code.outputs))
        self._table = (ctypes.c_void_p * (self._passed.stop + len(code.state)))(
            self.arena.data_ptr(),
            ctypes.addressof(self._numbers),
            ctypes.cast(self._support.share, ctypes.c_void_p),
        )
        self._table[self._passed.stop :] = [self.storages[m].data_ptr() for m in code.state]
        self._places = {memory: n for n, memory in enumerate(code.state, self._passed.stop)}
        self._draws = [draw.make for draw in code.draws]
        self._library = compiler.load(code.source)
        self._steps = [
            self._in_torch(step.call) if isinstance(step, TorchStatement) else self._native(index)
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
                raise _out_of_range()

    @contextmanager
    def standing_aside(self) -> Iterator[None]:
        """Round an eager run of its kernel, so that the two never hold their memory at once."""
        storage = self.arena.untyped_storage()
        if (size := storage.nbytes()) < _LARGE_ARENA:
            yield
            return
        storage.resize_(0)
        return_freed_memory()
        try:
            yield
        finally:
            return_freed_memory()
            self._table[0] = storage.resize_(size).data_ptr()

    def repeat(self, turns: int, passed: list[Tensor]) -> None:
        """Run on each row of the inputs and outputs in turn. A row is contiguous."""
        started, self.turns_done = perf_counter(), 0
        if self.code.left_to_torch or len(self._steps) != 1:
            before = self.passed
            for turn in range(turns):
                self.bind([rows[turn] for rows in passed])
                self.run()
                self.turns_done += 1
            self.bind(before or self.passed)
        else:
            self._repeat_natively(turns, passed)
        affordable = int(turns * _SECONDS_IN_A_CALL / (perf_counter() - started))
        if affordable < turns or affordable > self.most_turns:  # a short call has more overhead
            self.most_turns = max(affordable, 1)

    def _repeat_natively(self, turns: int, passed: list[Tensor]) -> None:
        table = type(self._table).from_buffer_copy(self._table)
        strides = (ctypes.c_longlong * len(table))()
        table[self._passed] = list(map(Tensor.data_ptr, passed))
        strides[self._passed] = [rows.stride(0) * rows.element_size() for rows in passed]
        draws: dict[Any, list[Draw]] = defaultdict(list)
        for draw in self.code.draws:
            draws[draw.stream].append(draw)
        noise = {
            draw.memory: rows
            for stream, own in draws.items()
            for draw, rows in zip(
                own, stream.draw_ahead([d.sample for d in own], turns), strict=True
            )
        }
        for memory, rows in noise.items():
            if place := self._places.get(memory):
                table[place], strides[place] = rows.ctypes.data, rows.strides[0]
        loop = partial(self._support.repeat, self._library.step0, table, strides, len(table), turns)
        self.turns_done = self._with_generator(loop) if GENERATOR in self._places else loop()
        if self.turns_done < turns:
            raise _out_of_range()

    def _native(self, index: int) -> Callable[[], bool]:
        function, statements = self._library[f"step{index}"], self.code.steps[index]
        function.restype = ctypes.c_bool
        native = partial(function, self._table)
        draws = any(GENERATOR in each.writes for each in statements)  # type: ignore[union-attr]
        return partial(self._with_generator, native) if draws else native

    def _with_generator(self, native: Callable[[], Any]) -> Any:
        self.generator_state.copy_(torch.get_rng_state())
        outcome = native()
        torch.set_rng_state(self.generator_state)
        return outcome

    def _in_torch(self, call: Call) -> Callable[[], None]:
        if any(view.memory.kind == "input" for view in call.views()):  # which move
            return lambda: call.in_torch(self._tensor)()
        return call.in_torch(self._tensor)

    def _tensor(self, view: View) -> Tensor:
        memory = view.memory
        if memory.kind == "temporary":
            start = self.code.offsets[memory] // view.dtype.itemsize
            return view.tensor_in(self.arena.untyped_storage(), start)
        if memory.kind == "state":
            return view.tensor_in(self.storages[memory])
        given = self.passed[self.code.inputs.index(memory)]
        return view.tensor_in(given.untyped_storage(), int(given.storage_offset()))


def _out_of_range() -> IndexError:
    return IndexError(
        "An index in a compiled kernel is out of range. compile=false shows the line."
    )
