"""What an algorithm's `@kernel` methods are handed to, in place of being run eagerly."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from rl_runner.native.codegen import Code, generate
from rl_runner.native.compiler import Compiler
from rl_runner.native.graph import Graph
from rl_runner.native.nesting import UntraceableError, builder_like, collect_tensors
from rl_runner.native.program import Program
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
            owner.backend = None  # a kernel that it calls is traced as part of it
            try:
                runner = self.runners[key] = self.prepare(method.__get__(owner), arguments)
            except UntraceableError as error:
                raise UntraceableError(f"{method.__qualname__} cannot be traced: {error}") from None
            finally:
                owner.backend = self
        return runner(inputs)

    def prepare(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Runner:
        raise NotImplementedError


class NativeBackend(Backend):
    def __init__(self, compiler: Compiler) -> None:
        super().__init__()
        self.compiler = compiler

    def prepare(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Runner:
        # The traced call is undone and then run natively, so that a resumed run has no eager step.
        graph, result = trace(function, arguments)
        code = generate(graph)
        program, build = Program(code, self.compiler.load(code.source)), builder_like(result)
        return lambda inputs: build(iter(program(inputs)))


class RehearsalBackend(Backend):
    """Only traces: it finds every kernel's source, or why there is none, before a run starts."""

    def __init__(self) -> None:
        super().__init__()
        self.sources: list[str] = []

    def prepare(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Runner:
        (first, result), (second, _) = trace(function, arguments), trace(function, arguments)
        code = generate(first)
        if not _agree(first, code, second, generate(second)):
            raise UntraceableError("it does something else each time, from state kept in Python")
        self.sources.append(code.source)
        return lambda inputs: result


def _agree(first: Graph, code: Code, second: Graph, other: Code) -> bool:
    def addresses(graph: Graph, code: Code) -> list[int]:
        tensors = (memory.tensor for memory in code.state if memory.tensor is not None)
        literals = set(map(id, graph.literals))
        return [tensor.data_ptr() for tensor in tensors if id(tensor) not in literals]

    return (
        (code.source, repr(code.numbers)) == (other.source, repr(other.numbers))
        and addresses(first, code) == addresses(second, other)
        and all(map(torch.equal, first.literals, second.literals))
    )
