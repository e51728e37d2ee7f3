"""A graph as one C++ source file, and where each of its tensors lives."""

from dataclasses import dataclass
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from rl_runner.native.emit.fusion import fuse
from rl_runner.native.lower.adam_and_dropout import GENERATOR
from rl_runner.native.lower.lowering import lower
from rl_runner.native.lower.statements import C_TYPES, Operand, Statement, TorchStatement, assign
from rl_runner.native.trace.graph import Draw, Graph, Memory, View
from rl_runner.native.trace.nesting import UntraceableError

_CACHE_LINE = 64
_ENTRY = """extern "C" bool {name}(char** table) {{
    char* arena = table[0];
    double* numbers = (double*)table[1];
    CallScope<{is_update:d}> scope;
    {calls}
    return scope.failed();
}}"""


class Entry(NamedTuple):
    """The C++ function `bool NAME(char** table)`, which is true if an index was out of range."""

    name: str
    uses_generator: bool


@dataclass
class Code:
    """The table has the addresses of the arena, the numbers, the inputs, outputs and state."""

    source: str
    steps: list[Entry | TorchStatement]
    numbers: list[float]
    state: list[Memory]
    inputs: list[Memory]
    outputs: list[View]
    offsets: dict[Memory, int]
    """Where each temporary starts in the arena."""
    draws: list[Draw]

    @property
    def arena_size(self) -> int:
        return max((start + memory.nbytes for memory, start in self.offsets.items()), default=0)

    @property
    def left_to_torch(self) -> list[str]:
        return [step.call.name for step in self.steps if isinstance(step, TorchStatement)]


def generate(graph: Graph) -> Code:
    if any(view.dtype not in C_TYPES for view in graph.outputs):
        raise UntraceableError("it returns a dtype that has no C++ type")
    outputs = [View.contiguous("output", view.shape, view.dtype) for view in graph.outputs]
    copies = [assign(out, "{0}", view) for out, view in zip(outputs, graph.outputs, strict=True)]
    statements = fuse(_without_unused([*lower(graph), *copies]))
    memories = dict.fromkeys(memory for item in statements for memory in item.memories())
    state = [memory for memory in memories if memory.kind == "state"]
    offsets = _place_temporaries(statements)
    code = Code("", [], [], state, graph.inputs, outputs, offsets, graph.draws)

    listed = [*graph.inputs, *(view.memory for view in outputs), *state]
    starts = {memory: f"table[{place}]" for place, memory in enumerate(listed, start=2)}
    starts |= {memory: f"(arena + {offset})" for memory, offset in offsets.items()}
    functions: dict[str, str] = {}
    entries, is_update = [], graph.is_an_update
    for is_native, group in groupby(statements, key=lambda item: isinstance(item, Statement)):
        items = list(group)
        code.steps += [item for item in items if isinstance(item, TorchStatement)]
        if is_native:
            name = f"step{len(code.steps)}"
            code.steps.append(Entry(name, any(GENERATOR in item.writes for item in items)))
            calls = [_call(i, code, starts, functions) for i in items if isinstance(i, Statement)]
            text = "\n    ".join(calls)
            entries.append(_ENTRY.format(name=name, is_update=is_update, calls=text))
    definitions = [
        f"static __attribute__((noinline)) void {name}{text}" for text, name in functions.items()
    ]
    code.source = "\n".join([_headers(), *definitions, *entries, ""])
    return code


def _call(
    statement: Statement, code: Code, starts: dict[Memory, str], functions: dict[str, str]
) -> str:
    """The line that runs a statement. Statements with equal text share one function."""

    def argument(operand: Operand) -> str:
        if isinstance(operand, View):
            return f"({C_TYPES[operand.dtype]}*){starts[operand.memory]} + {operand.offset}"
        code.numbers.append(float(operand))
        return f"numbers[{len(code.numbers) - 1}]"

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
    names = ("scalars.hpp", "rows.hpp", "products.hpp")
    return "\n".join(Path(__file__).with_name(name).read_text() for name in names)
