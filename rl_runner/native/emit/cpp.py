"""A schedule as one C++ source file."""

from functools import cache
from pathlib import Path

from rl_runner.native.emit.scheduling import Schedule
from rl_runner.native.lower.statements import C_TYPES, Operand, Statement
from rl_runner.native.trace.graph import Graph, View

_ENTRY = """extern "C" bool step{index}(char** table) {{
    char* arena = table[0];
    double* numbers = (double*)table[1];
    share = (Share)table[2];
    CallScope<{is_update:d}> scope;
    {calls}
    return scope.failed();
}}"""


class Code(Schedule):
    """Native step N is the function `bool stepN(char** table)`: true if an index was out of range.

    The table has the addresses of the arena, the `numbers`, the function that shares work among
    threads, and then of the inputs, the outputs and the state.
    """

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.numbers: list[float] = []
        self._functions: dict[str, str] = {}
        listed = [*self.inputs, *(view.memory for view in self.outputs), *self.state]
        self._starts = {memory: f"table[{place}]" for place, memory in enumerate(listed, start=3)}
        self._starts |= {memory: f"(arena + {offset})" for memory, offset in self.offsets.items()}
        entries = [self._entry(n, s) for n, s in enumerate(self.steps) if isinstance(s, list)]
        definitions = [
            f"static __attribute__((noinline)) void {name}{text}"
            for text, name in self._functions.items()
        ]
        self.source = "\n".join([_headers(), *definitions, *entries, ""])

    def _entry(self, index: int, statements: list[Statement]) -> str:
        calls = "\n    ".join(map(self._call, statements))
        return _ENTRY.format(index=index, is_update=self.is_an_update, calls=calls)

    def _call(self, statement: Statement) -> str:
        """Statements with equal text share one function."""
        bounds = ["first", "last"] * (statement.parts > 1)
        parameters = [f"long {bound}" for bound in bounds] + [
            f"{C_TYPES[item.dtype]}* __restrict p{n}" if isinstance(item, View) else f"double p{n}"
            for n, item in enumerate(statement.operands)
        ]
        text = f"({', '.join(parameters)}) {{ {statement.body} }}"
        name = self._functions.setdefault(text, f"f{len(self._functions)}")
        call = f"{name}({', '.join([*bounds, *map(self._argument, statement.operands)])});"
        if bounds:
            sizes = f"{statement.parts}, {statement.cycles}"
            call = f"shared<{sizes}>([=](long first, long last) {{ {call} }});"
        condition = statement.condition
        return call if condition is None else f"if (*({self._argument(condition)})) {call}"

    def _argument(self, operand: Operand) -> str:
        if isinstance(operand, View):
            return f"({C_TYPES[operand.dtype]}*){self._starts[operand.memory]} + {operand.offset}"
        self.numbers.append(float(operand))
        return f"numbers[{len(self.numbers) - 1}]"


@cache
def _headers() -> str:
    names = ("scalars", "calls", "rows", "vectors", "zeros", "products")
    return "\n".join(Path(__file__).with_name(f"{name}.hpp").read_text() for name in names)
