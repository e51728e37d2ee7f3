"""Which operations must give torch's very bits, since a threshold could magnify the last of them.

What is computed from a network's weights is left out. Those differ from an eager run's by rounding
anyway, and nearly all of an update's time goes there.
"""

from collections.abc import Iterator

from rl_runner.native.trace.graph import Call, Graph, Memory, View

# These jump, although their results are floats.
_STEPS = frozenset(
    {"eq", "ne", "lt", "le", "gt", "ge", "sign", "sgn", "copysign", "heaviside", "histc"}
    | {"floor", "ceil", "round", "trunc", "frac", "remainder", "fmod", "floor_divide"}
    | {"threshold", "hardshrink", "bernoulli", "atan2"}
)
# A part of their result may come from data alone.
_JOINS = frozenset({"cat", "stack", "copy", "index_put"})


def mark_exact(graph: Graph) -> None:
    """All of a tensor env, and whatever leads from data to a jump or out of a user's kernel."""
    returned = {view.memory for view in graph.outputs if view.shape}  # not a metric
    needed: set[Memory] = set()
    for call in reversed(list(_apart_from_weights(graph))):
        targets = {view.memory for view in call.targets()}
        outlives = any(memory.kind == "state" or memory in returned for memory in targets)
        if _jumps(call) or needed & targets or (outlives and call.author == "user"):
            call.is_exact = True
            needed.update(view.memory for view in _sources(call))
    for call in graph.calls:
        call.is_exact |= call.author == "env"


def _apart_from_weights(graph: Graph) -> Iterator[Call]:
    """An index or a truth value counts as data again, since rounding seldom tips it."""
    learned: set[Memory] = set()
    for call in graph.calls:
        floats = [view.memory for view in _sources(call) if view.dtype.is_floating_point]
        are_learned = [memory.holds_weights or memory in learned for memory in floats]
        if any(are_learned) and (all(are_learned) or call.name not in _JOINS):
            learned.update(view.memory for view in call.targets())
        elif call.author != "env":
            yield call


def _jumps(call: Call) -> bool:
    if not any(view.dtype.is_floating_point for view in _sources(call)):
        return False
    is_whole = any(not view.dtype.is_floating_point for view in call.targets())
    return is_whole or call.name in _STEPS or bool(call.arguments.get("rounding_mode"))


def _sources(call: Call) -> list[View]:
    takes_only_a_shape = call.name.endswith("_like") or call.name.startswith("new_")
    return [] if takes_only_a_shape else call.views()
