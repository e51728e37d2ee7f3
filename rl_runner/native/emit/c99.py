"""A frozen graph as the inside of one C99 function, which allocates nothing."""

import re
import textwrap
from collections.abc import Iterable, Sequence

import torch

from rl_runner.native.emit.c_dialect import Dialect, c_type, laid_out, literal
from rl_runner.native.emit.scheduling import Schedule
from rl_runner.native.lower.statements import Statement, TorchStatement
from rl_runner.native.trace.graph import Graph, Memory, View
from rl_runner.native.trace.nesting import UntraceableError

_BYTES = {"float": 4, "int": 4, "short": 2}
_WIDTH = 100


def table(name: str, kind: str, numbers: Iterable[float]) -> list[str]:
    """The lines that define a constant array inside a function."""
    items = [literal(number, kind) for number in numbers]
    indent = " " * 8
    rows = textwrap.wrap(
        ", ".join(items),
        _WIDTH,
        initial_indent=indent,
        subsequent_indent=indent,
        break_on_hyphens=False,
    )
    return [f"    static const {kind} {name}[{len(items)}] = {{", *rows, "    };"]


class PlainC(Schedule):
    """`lines` read the arrays named `inputs` and fill those named `outputs`.

    They call `functions`, and need the type `policy_bool`, and the macro `POLICY_SCRATCH` as the
    storage class of what they work in. An output may have an input's name, and then replaces it.
    """

    def __init__(self, graph: Graph, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        super().__init__(graph)
        statements = [each for step in self.steps for each in _statements_of(step) if each.body]
        self.constant_bytes = self.scratch_bytes = 0
        self.lines: list[str] = []
        self._starts = {memory: (name, 0) for memory, name in zip(self.inputs, inputs, strict=True)}
        self._dialect = Dialect()

        dtypes: dict[Memory, torch.dtype] = {}
        for view in (view for each in statements for view in _pointers(each).values()):
            if dtypes.setdefault(view.memory, view.dtype) != view.dtype:
                raise UntraceableError("it views a tensor's bits as another dtype")
        for number, memory in enumerate(m for m in dtypes if m.kind == "state"):
            self._define_constant(f"constant{number}", memory, dtypes[memory])
        # An array for each type, since C lets no memory be read as two.
        for dtype in dict.fromkeys(t for memory, t in dtypes.items() if memory.kind == "temporary"):
            self._define_arena(dtype, {memory for memory, own in dtypes.items() if own == dtype})
        ending: list[str] = []
        for view, name in zip(self.outputs, outputs, strict=True):
            own = f"next_{name}" if name in inputs else name
            self._starts[view.memory] = own, 0
            if own != name:
                self._define_scratch(own, view.dtype, view.size)
                ending += laid_out(
                    f"for (int i = 0; i < {view.size}; i++) {name}[i] = {own}[i];", 1
                )
        unread = [name for m, name in zip(self.inputs, inputs, strict=True) if m not in dtypes]
        self.lines += [f"    (void){name};" for name in unread]
        self.lines += [*(line for each in statements for line in self._block(each)), *ending]
        self.functions = list(self._dialect.functions.values())

    def _define_constant(self, name: str, memory: Memory, dtype: torch.dtype) -> None:
        assert memory.storage is not None
        kind, size = c_type(dtype), memory.nbytes // dtype.itemsize
        numbers = View(memory, dtype, (size,), (1,)).tensor_in(memory.storage).tolist()
        self.lines += table(name, kind, numbers)
        self.constant_bytes += size * _BYTES.get(kind, 1)
        self._starts[memory] = name, 0

    def _define_arena(self, dtype: torch.dtype, memories: set[Memory]) -> None:
        name, offsets = (
            str(dtype).replace("torch.", "scratch_"),
            self.place(memories, dtype.itemsize),
        )
        size = max(at + memory.nbytes for memory, at in offsets.items())
        self._define_scratch(name, dtype, size // dtype.itemsize)
        self._starts |= {memory: (name, at // dtype.itemsize) for memory, at in offsets.items()}

    def _define_scratch(self, name: str, dtype: torch.dtype, size: int) -> None:
        self.lines.append(f"    POLICY_SCRATCH {c_type(dtype)} {name}[{size}];")
        self.scratch_bytes += size * _BYTES.get(c_type(dtype), 1)

    def _block(self, statement: Statement) -> list[str]:
        pointers, declarations = _pointers(statement), ""
        kinds = {name: c_type(view.dtype) for name, view in pointers.items()}
        for name, view in pointers.items():
            array, start = self._starts[view.memory]
            qualifier = "" if view.memory in statement.writes else "const "
            offset = f" + {start + view.offset}" if start + view.offset else ""
            declarations += f"{qualifier}{kinds[name]} *{name} = {array}{offset}; "
        if statement.parts > 1:
            declarations += f"const int first = 0, last = {statement.parts}; "
        operands = enumerate(statement.operands)
        numbers = {f"p{n}": item for n, item in operands if not isinstance(item, View)}
        body = self._dialect.translated(statement.plain or statement.body, kinds, numbers)
        body = re.sub(r"\{\s+([^;{}]*;)\s+\}", r"\1", body)  # braces round a single statement
        return list(laid_out(f"{{ {declarations}{body} }}", 1))


def _statements_of(step: list[Statement] | TorchStatement) -> list[Statement]:
    if isinstance(step, TorchStatement):
        call = step.call
        raise UntraceableError(f"it uses the operation {call.name}{call.place}")
    return step


def _pointers(statement: Statement) -> dict[str, View]:
    """The views that its text names."""
    named = set(re.findall(r"\bp\d+\b", statement.plain or statement.body))
    operands = {f"p{n}": item for n, item in enumerate(statement.operands)}
    return {name: v for name, v in operands.items() if name in named and isinstance(v, View)}
