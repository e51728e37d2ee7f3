"""The order in which a graph's statements run, and where each of its tensors lives.

It writes no source, so every target can start from it.
"""

from itertools import groupby
from typing import Any

from rl_runner.native.emit.fusion import Group, fuse
from rl_runner.native.lower.lowering import lower
from rl_runner.native.lower.statements import C_TYPES, Statement, TorchStatement, assign
from rl_runner.native.trace.graph import Graph, Memory, View
from rl_runner.native.trace.nesting import UntraceableError

_CACHE_LINE = 64


class Schedule:
    def __init__(self, graph: Graph) -> None:
        if any(view.dtype not in C_TYPES for view in graph.outputs):
            raise UntraceableError("it returns a dtype that has no C++ type")
        self.inputs, self.draws, self.is_an_update = graph.inputs, graph.draws, graph.is_an_update
        self.outputs = [View.contiguous("output", view.shape, view.dtype) for view in graph.outputs]
        pairs = zip(self.outputs, graph.outputs, strict=True)
        copies = [assign(out, "{0}", view) for out, view in pairs]
        statements = fuse(_without_unused([*lower(graph), *copies]))

        memories = dict.fromkeys(memory for item in statements for memory in item.memories())
        self.state = [memory for memory in memories if memory.kind == "state"]
        self.offsets = _place_temporaries(statements)
        """Where each temporary starts in the arena."""
        self.arena_size = max((at + m.nbytes for m, at in self.offsets.items()), default=0)
        self.steps: list[list[Statement] | TorchStatement] = []
        """A list runs in one native call."""
        for is_native, group in groupby(statements, key=lambda item: isinstance(item, Statement)):
            items: list[Any] = list(group)
            self.steps += [items] if is_native else items
        self.left_to_torch = [s.call.name for s in self.steps if isinstance(s, TorchStatement)]


def _without_unused(statements: Group) -> Group:
    needed: set[Memory] = set()
    kept = []
    for statement in reversed(statements):
        if isinstance(statement, TorchStatement) or any(
            memory.kind != "temporary" or memory in needed for memory in statement.writes
        ):
            kept.append(statement)
            needed.update(statement.memories())
    return kept[::-1]


def _place_temporaries(statements: Group) -> dict[Memory, int]:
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
