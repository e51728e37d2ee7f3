"""The table of operations that have a lowering of their own."""

from collections.abc import Callable, Sequence

from rl_runner.native.lower.statements import Statement
from rl_runner.native.trace.graph import View

Statements = Sequence[Statement] | None
"""None: not with these arguments."""
Rule = Callable[..., Statements]

RULES: dict[str, Rule] = {}


def lowers(*names: str) -> Callable[[Rule], Rule]:
    """The function gets the operation's name, its results, and its arguments by keyword."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def axes_of(x: View, dim: int | list[int] | None) -> list[int]:
    dims = [dim] if isinstance(dim, int) else dim or range(len(x.shape))
    return sorted(axis % len(x.shape) for axis in dims) if x.shape else []
