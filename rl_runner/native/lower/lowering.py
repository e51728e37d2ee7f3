"""From traced operations to statements: by a rule, or in smaller operations, or else by torch."""

from collections.abc import Iterator
from typing import Any

from rl_runner.native.lower import (  # noqa: F401 (for RULES)
    adam_and_dropout,
    indexing,
    pooling,
    reductions,
)
from rl_runner.native.lower.convolutions import lower_convolution
from rl_runner.native.lower.decomposing import decomposed
from rl_runner.native.lower.elementwise import lower_elementwise
from rl_runner.native.lower.exact import (
    by_torchs_own_function,
    is_lowered_exactly,
    only_moves_or_compares,
)
from rl_runner.native.lower.products import Products
from rl_runner.native.lower.rules import RULES, Statements
from rl_runner.native.lower.statements import C_TYPES, Statement, TorchStatement, assign
from rl_runner.native.trace.graph import Call, Graph


def lower(graph: Graph, within: tuple[Any, ...] = ()) -> Iterator[Statement | TorchStatement]:
    """`within` are the operations that `graph` is a decomposition of."""
    products = Products(graph)
    for position, call in enumerate(graph.calls):
        if call not in products.absorbed:
            statements = (
                products.lower(position)
                or lower_convolution(products, position)
                or _lower_call(call, within)
            )
            for statement in statements or ():
                statement.condition = call.condition
            yield from [TorchStatement(call)] if statements is None else statements


def _lower_call(call: Call, within: tuple[Any, ...]) -> Statements:
    views = [view for view in [*call.views(), *call.results] if view]
    if "out" in call.arguments or any(view.dtype not in C_TYPES for view in views):
        return None
    # Pointers are `restrict`, so what is written must not be read through another view.
    if any(v.memory is out.memory and v != out for out in call.results if out for v in views):
        return None
    if any(view.size == 0 for view in views):
        is_only_made = not call.views() and len(call.results) == 1
        return [assign(views[0], "0")] if is_only_made else _in_smaller_operations(call, within)
    if call.is_exact and not is_lowered_exactly(call):
        return by_torchs_own_function(call) or _in_smaller_operations(call, within)
    if call.name in RULES:
        arguments = {"x" if name == "self" else name: v for name, v in call.arguments.items()}
        return RULES[call.name](call.name, *call.results, **arguments)
    return lower_elementwise(call) or _in_smaller_operations(call, within)


def _in_smaller_operations(call: Call, within: tuple[Any, ...]) -> Statements:
    """Only if every one of them is native."""
    if call.operation in within or (graph := decomposed(call)) is None:
        return None
    if call.is_exact and not all(map(only_moves_or_compares, graph.calls)):
        return None  # its parts would round where the whole does not
    parts = list(lower(graph, (*within, call.operation)))
    statements = [part for part in parts if isinstance(part, Statement)]
    pairs = zip(filter(None, call.results), graph.outputs, strict=True)
    copies = [assign(out, "{0}", found) for out, found in pairs if out != found and out.size]
    return [*statements, *copies] if len(statements) == len(parts) else None
