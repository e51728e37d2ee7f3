"""Matrix products, with the bias and the ReLU or ReLU's gradient that follows them folded in."""

import torch

from rl_runner.native.graph import Call, Graph, View
from rl_runner.native.statements import Statement

_FACTORS = {
    "mm": ("self", "mat2"),
    "bmm": ("self", "mat2"),
    "addmm": ("mat1", "mat2"),
    "baddbmm": ("batch1", "batch2"),
}
_NARROW = 8  # fewer columns than this cannot fill a vector
_WIDEST_PANEL, _TALLEST_TILE = 128, 12  # the most that products.hpp packs at once


def lower_product(graph: Graph, position: int) -> tuple[list[Statement], int] | None:
    """The statements for the call at `position`, and how many calls they stand for."""
    call = graph.calls[position]
    arguments, out = call.arguments, call.results[0]
    if call.name not in _FACTORS or out is None or out.dtype != torch.float32:
        return None
    left, right = (arguments[name] for name in _FACTORS[call.name])
    is_plain = arguments.get("alpha", 1) == arguments.get("beta", 1) == 1 and "out" not in arguments
    if not is_plain or call.operation._schema.is_mutable or 0 in (left.size, right.size):
        return None

    start, extra = ("ZERO", left) if "beta" not in arguments else ("BIAS", arguments["self"])
    finish = "PLAIN"
    following = graph.calls[position + 1] if position + 1 < len(graph.calls) else None
    if following is not None and _can_absorb(graph, position, out, following):
        if following.name == "relu":
            finish = "RELU"
        elif start == "ZERO" and following.arguments["threshold"] == 0:
            finish, extra = "MASK", following.arguments["self"]
        out = (following.results[0] or out) if finish != "PLAIN" else out
    if start == "BIAS" or finish == "MASK":
        extra = extra.broadcast_to(out.shape)

    if out.shape[-1] < _NARROW <= out.shape[-2] and left.strides[-2] == 1:
        out, extra = out.transposed(), extra.transposed()
        left, right = right.transposed(), left.transposed()
    (*stack, rows, columns), depth = out.shape, left.shape[-1]
    views = [out, left, right, extra]
    strides = ", ".join(f"Strides<{view.strides[-2]}, {view.strides[-1]}>" for view in views)
    pointers = [f"p{n} + i * {view.strides[0] if stack else 0}" for n, view in enumerate(views)]
    body = (
        f"for (long i = 0; i < {stack[0] if stack else 1}; i++) "
        f"Product<{rows}, {columns}, {depth}, {start}, {finish}, {strides}>"
        f"::run({', '.join(pointers)}, p4);"
    )
    size = depth * (_WIDEST_PANEL + rows + _TALLEST_TILE)
    scratch = View.contiguous("temporary", (size,), torch.float32)
    return [Statement(body, [*views, scratch], [out.memory])], 1 + (finish != "PLAIN")


def _can_absorb(graph: Graph, position: int, out: View, following: Call) -> bool:
    """Whether the next call is an activation of `out`, and nothing else needs `out` as it was."""
    argument = {"relu": "self", "threshold_backward": "grad_output"}.get(following.name)
    result = following.results[0]
    if argument is None or result is None or following.arguments[argument] != out:
        return False
    if result == out:
        return following.name == "relu"
    later = [view for call in graph.calls[position + 2 :] for view in call.views()]
    others = [view for view in following.views() if view != out]
    is_used_again = any(view.memory is out.memory for view in [*later, *others, *graph.outputs])
    return not is_used_again and (result.shape, result.dtype) == (out.shape, out.dtype)
