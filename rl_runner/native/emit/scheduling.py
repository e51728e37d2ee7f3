"""The order in which a graph's statements run, and where each of its tensors lives.

It writes no source, so every target can start from it.
"""

from collections.abc import Container
from itertools import groupby
from typing import Any, cast

from rl_runner.native.emit.fusion import Group, fuse
from rl_runner.native.lower.lowering import lower
from rl_runner.native.lower.statements import (
    C_TYPES,
    Assignment,
    Piece,
    Statement,
    TorchStatement,
    assign,
)
from rl_runner.native.trace.graph import Graph, Memory, View
from rl_runner.native.trace.nesting import UntraceableError

_CACHE_LINE = 64
_LARGE_PIECE = 2**16  # bytes

Homes = dict[Memory, tuple[Memory, int]]
"""The temporaries that lie inside another, and the byte at which they start there."""


class Schedule:
    def __init__(self, graph: Graph) -> None:
        if any(view.dtype not in C_TYPES for view in graph.outputs):
            raise UntraceableError("it returns a dtype that has no C++ type")
        self.inputs, self.draws, self.is_an_update = graph.inputs, graph.draws, graph.is_an_update
        self.outputs = [View.contiguous("output", view.shape, view.dtype) for view in graph.outputs]
        pairs = zip(self.outputs, graph.outputs, strict=True)
        copies = [assign(out, "{0}", view) for out, view in pairs]
        statements = _without_unused([*lower(graph), *copies])
        self._homes = _house_pieces(statements)
        self._statements = statements = fuse(statements)

        memories = dict.fromkeys(memory for item in statements for memory in item.memories())
        self.state = [memory for memory in memories if memory.kind == "state"]
        self.offsets = self.place(memories, _CACHE_LINE)
        """Where each temporary starts in the arena."""
        self.arena_size = max((at + m.nbytes for m, at in self.offsets.items()), default=0)
        self.steps: list[list[Statement] | TorchStatement] = []
        """A list runs in one native call."""
        for is_native, group in groupby(statements, key=lambda item: isinstance(item, Statement)):
            items: list[Any] = list(group)
            self.steps += [items] if is_native else items
        self.left_to_torch = [s.call.name for s in self.steps if isinstance(s, TorchStatement)]

    def place(self, memories: Container[Memory], alignment: int) -> dict[Memory, int]:
        """The byte at which each temporary among these starts, in an arena that they share."""
        used = [[m for m in item.memories() if m in memories] for item in self._statements]
        homes = {memory: home for memory, home in self._homes.items() if memory in memories}
        return _place_temporaries(used, homes, alignment)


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


def _house_pieces(statements: Group) -> Homes:
    """A large gradient is computed in its place among all, and only the order of its copy stays."""
    last_use = {memory: item for item in statements for memory in item.memories()}
    products = {m for item in statements if not isinstance(item, Assignment) for m in item.writes}
    homes: Homes = {}
    for position, copy in enumerate(statements):
        if not isinstance(copy, Piece):
            continue
        place, piece = cast(list[View], copy.operands)
        own, itemsize = piece.memory, piece.dtype.itemsize
        is_whole = own.nbytes == piece.size * itemsize >= _LARGE_PIECE and piece.strides == (1,)
        is_spare = own.kind == "temporary" and own in products and last_use[own] is copy
        fits = (place.memory.kind, place.dtype, place.strides) == ("temporary", piece.dtype, (1,))
        if is_whole and is_spare and fits:
            homes[own] = place.memory, place.offset * itemsize
            # As if it wrote the piece too, so that no reader of that sinks past a change of all.
            statements[position] = Statement("", copy.operands, [*copy.writes, own])
    return homes


def _place_temporaries(used: list[list[Memory]], homes: Homes, alignment: int) -> dict[Memory, int]:
    """First fit, reusing what is no longer needed: a small arena stays in the CPU's cache."""

    def outermost(memory: Memory) -> tuple[Memory, int]:
        if memory not in homes:
            return memory, 0
        home, start = outermost(homes[memory][0])
        return home, start + homes[memory][1]

    used = [[outermost(memory)[0] for memory in memories] for memories in used]
    last_use = {memory: n for n, memories in enumerate(used) for memory in memories}
    offsets: dict[Memory, int] = {}
    live: list[Memory] = []
    for position, memories in enumerate(used):
        for memory in memories:
            if memory.kind != "temporary" or memory in offsets:
                continue
            start = 0
            for other in sorted(live, key=offsets.__getitem__):
                if start + memory.nbytes <= offsets[other]:
                    break
                end = offsets[other] + -(-other.nbytes // alignment) * alignment
                start = max(start, end)  # an empty tensor may lie inside another
            offsets[memory] = start
            live.append(memory)
        live = [memory for memory in live if last_use[memory] > position]
    inner = {memory: outermost(memory) for memory in homes}
    return offsets | {memory: offsets[home] + start for memory, (home, start) in inner.items()}
