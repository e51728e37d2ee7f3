"""A graph as one C++ source file, and where each of its tensors lives."""

from dataclasses import dataclass
from functools import cache
from itertools import groupby
from pathlib import Path

from rl_runner.native.graph import Graph, Memory, View
from rl_runner.native.lowering import lower
from rl_runner.native.nesting import UntraceableError
from rl_runner.native.statements import C_TYPES, Operand, Statement, TorchStatement, assign

_CACHE_LINE = 64


@dataclass
class Code:
    """Each C++ step is `bool NAME(char* arena, double* numbers, char** state, inputs, outputs)`."""

    source: str
    steps: list[str | TorchStatement]
    numbers: list[float]
    state: list[Memory]
    inputs: list[Memory]
    outputs: list[View]
    offsets: dict[Memory, int]
    """Where each temporary starts in the arena."""

    @property
    def arena_size(self) -> int:
        return max((start + memory.nbytes for memory, start in self.offsets.items()), default=0)


def generate(graph: Graph) -> Code:
    if any(view.dtype not in C_TYPES for view in graph.outputs):
        raise UntraceableError("it returns a dtype that has no C++ type")
    outputs = [View.contiguous("output", view.shape, view.dtype) for view in graph.outputs]
    copies = [assign(out, "{0}", view) for out, view in zip(outputs, graph.outputs, strict=True)]
    statements = _without_unused([*lower(graph), *copies])
    memories = dict.fromkeys(memory for item in statements for memory in item.memories())
    state = [memory for memory in memories if memory.kind == "state"]
    code = Code("", [], [], state, graph.inputs, outputs, _place_temporaries(statements))

    functions: dict[str, str] = {}
    entries = []
    passed = [*graph.inputs, *(view.memory for view in outputs)]
    parameters = "".join(f", char* t{index}" for index in range(len(passed)))
    for is_native, group in groupby(statements, key=lambda item: isinstance(item, Statement)):
        items = list(group)
        code.steps += [item for item in items if isinstance(item, TorchStatement)]
        if is_native:
            name = f"step{len(code.steps)}"
            code.steps.append(name)
            calls = [_call(i, code, passed, functions) for i in items if isinstance(i, Statement)]
            entries.append(
                f'extern "C" bool {name}(char* arena, double* numbers, char** state{parameters})'
                + "\n    ".join([" {", "CallScope scope;", *calls, "return scope.failed();\n}"])
            )
    definitions = [
        f"static __attribute__((noinline)) void {name}{text}" for text, name in functions.items()
    ]
    code.source = "\n".join([_headers(), *definitions, *entries, ""])
    return code


def _call(statement: Statement, code: Code, passed: list[Memory], functions: dict[str, str]) -> str:
    """The line that runs a statement. Statements with equal text share one function."""

    def argument(operand: Operand) -> str:
        if not isinstance(operand, View):
            code.numbers.append(float(operand))
            return f"numbers[{len(code.numbers) - 1}]"
        memory = operand.memory
        if memory.kind == "temporary":
            start = f"(arena + {code.offsets[memory]})"
        elif memory.kind == "state":
            start = f"state[{code.state.index(memory)}]"
        else:
            start = f"t{passed.index(memory)}"
        return f"({C_TYPES[operand.dtype]}*){start} + {operand.offset}"

    parameters = ", ".join(
        f"{C_TYPES[item.dtype]}* __restrict p{n}" if isinstance(item, View) else f"double p{n}"
        for n, item in enumerate(statement.operands)
    )
    name = functions.setdefault(f"({parameters}) {{ {statement.body} }}", f"f{len(functions)}")
    return f"{name}({', '.join(map(argument, statement.operands))});"


def _without_unused(
    statements: list[Statement | TorchStatement],
) -> list[Statement | TorchStatement]:
    needed: set[Memory] = set()
    kept = []
    for statement in reversed(statements):
        if isinstance(statement, TorchStatement) or any(
            memory.kind != "temporary" or memory in needed for memory in statement.writes
        ):
            kept.append(statement)
            needed.update(statement.memories())
    return kept[::-1]


def _place_temporaries(statements: list[Statement | TorchStatement]) -> dict[Memory, int]:
    """First fit, reusing what is no longer needed: a small arena stays in the CPU's cache."""
    last_use = {memory: n for n, item in enumerate(statements) for memory in item.memories()}
    offsets: dict[Memory, int] = {}
    live: list[Memory] = []
    for position, statement in enumerate(statements):
        for memory in statement.memories():
            if memory.kind != "temporary" or memory in offsets:
                continue
            start = 0
            for other in sorted(live, key=offsets.__getitem__):
                if start + memory.nbytes <= offsets[other]:
                    break
                end = offsets[other] + -(-other.nbytes // _CACHE_LINE) * _CACHE_LINE
                start = max(start, end)  # an empty tensor may lie inside another
            offsets[memory] = start
            live.append(memory)
        live = [memory for memory in live if last_use[memory] > position]
    return offsets


@cache
def _headers() -> str:
    names = ("scalars.hpp", "products.hpp")
    return "\n".join(Path(__file__).with_name(name).read_text() for name in names)
