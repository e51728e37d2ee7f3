"""What an algorithm's `@kernel` methods are handed to, in place of being run eagerly."""

import ctypes
from collections.abc import Callable
from itertools import count
from typing import Any

import torch
from torch import Tensor, nn

from rl_runner.native.codegen import Code, generate
from rl_runner.native.compiler import Compiler
from rl_runner.native.graph import Memory, View
from rl_runner.native.nesting import UntraceableError, builder_like, collect_tensors
from rl_runner.native.program import Program
from rl_runner.native.statements import TorchStatement
from rl_runner.native.tracing import trace

Runner = Callable[[list[Tensor]], Any]


class Backend:
    """Traces each kernel once for each set of shapes that it is called with. One for each owner."""

    def __init__(self) -> None:
        self.runners: dict[tuple[Any, ...], Runner] = {}

    def __call__(self, method: Callable[..., Any], owner: Any, arguments: tuple[Any, ...]) -> Any:
        inputs: list[Tensor] = []
        signature: list[Any] = [method]
        collect_tensors(arguments, inputs, signature)
        runner = self.runners.get(key := tuple(signature))
        if runner is None:
            runner = self.runners[key] = self.prepare(method, owner, arguments)
        return runner(inputs)

    def prepare(self, method: Callable[..., Any], owner: Any, arguments: tuple[Any, ...]) -> Runner:
        raise NotImplementedError


class NativeBackend(Backend):
    def __init__(self, compiler: Compiler) -> None:
        super().__init__()
        self.compiler = compiler

    def prepare(self, method: Callable[..., Any], owner: Any, arguments: tuple[Any, ...]) -> Runner:
        # The traced call is undone and then run natively, so that a resumed run has no eager step.
        code, result, _ = _translate(method, owner, arguments)
        program, build = Program(code, self.compiler.load(code.source)), builder_like(result)
        return lambda inputs: build(iter(program(inputs)))


class RehearsalBackend(Backend):
    """Only traces: it finds every kernel's source, or why there is none, before a run starts."""

    def __init__(self) -> None:
        super().__init__()
        self.sources: list[str] = []

    def prepare(self, method: Callable[..., Any], owner: Any, arguments: tuple[Any, ...]) -> Runner:
        code, result, literals = _translate(method, owner, arguments)
        self.sources.append(code.source)
        calls = count()

        def run(inputs: list[Tensor]) -> Any:
            # The first check finds Python state that it moves, the second what moves between calls.
            if next(calls) < 2:
                again, _, other_literals = _translate(method, owner, arguments)
                if _essence(code, literals) != _essence(again, other_literals):
                    reason = "it does something else each time, from state kept in Python"
                    raise _untraceable(method, reason)
            return result

        return run


def _translate(
    method: Callable[..., Any], owner: Any, arguments: tuple[Any, ...]
) -> tuple[Code, Any, list[Memory]]:
    """The kernel's code, its result, and its literals."""
    backend, owner.backend = owner.backend, None  # a kernel that it calls is traced as part of it
    try:
        before = _attributes(owner)
        graph, result = trace(method.__get__(owner), arguments)
        after = _attributes(owner)
        for name in before | after:
            if before.get(name) is not after.get(name):
                raise UntraceableError(f"it changes {name}, which is state kept in Python")
        return generate(graph), result, graph.literals
    except UntraceableError as error:
        raise _untraceable(method, str(error)) from None
    finally:
        owner.backend = backend


def _untraceable(method: Callable[..., Any], reason: str) -> UntraceableError:
    return UntraceableError(f"{method.__qualname__} cannot be traced: {reason}")


def _attributes(owner: Any) -> dict[str, Any]:
    """All that the owner holds, by its path through modules, lists and dicts."""
    found, seen, pending = {}, set(), [("self", vars(owner))]
    while pending:
        path, value = pending.pop()
        found[path] = value
        if isinstance(value, nn.Module | list | dict) and id(value) not in seen:
            seen.add(id(value))
            parts = vars(value) if isinstance(value, nn.Module) else value
            items = parts.items() if isinstance(parts, dict) else enumerate(parts)
            pending += [(f"{path}.{name}", item) for name, item in items]
    return found


def _essence(code: Code, literals: list[Memory]) -> tuple[Any, ...]:
    """What two traces of one kernel must have in common."""
    state = [
        _contents(memory.storage) if memory in literals else memory.storage.data_ptr()
        for memory in code.state
        if memory.storage is not None
    ]
    handed_back = [
        (step.call.operation, _comparable(list(step.call.arguments.values())))
        for step in code.steps
        if isinstance(step, TorchStatement)
    ]
    return code.source, repr(code.numbers), state, handed_back


def _contents(storage: torch.UntypedStorage) -> bytes:
    return ctypes.string_at(storage.data_ptr(), storage.nbytes())


def _comparable(value: Any) -> Any:
    if isinstance(value, list):
        return [_comparable(item) for item in value]
    if isinstance(value, View):
        return value.shape, value.strides, value.offset
    return repr(value) if isinstance(value, int | float) else None
