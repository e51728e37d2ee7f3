"""Matrix products, with the bias and a ReLU or an activation's gradient folded in."""

from collections import defaultdict

import torch

from rl_runner.native.lower.statements import Statement
from rl_runner.native.trace.graph import Call, Graph, Memory, View

_FACTORS = {
    "mm": ("self", "mat2"),
    "bmm": ("self", "mat2"),
    "addmm": ("mat1", "mat2"),
    "baddbmm": ("batch1", "batch2"),
}
_GRADIENTS = {"threshold_backward": ("MASK", "self"), "tanh_backward": ("SLOPE", "output")}
_NARROW = 8  # fewer columns than this cannot fill a vector
_WIDEST_PANEL, _TALLEST_TILE = 128, 12  # the most that products.hpp packs at once


class Products:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.absorbed: set[Call] = set()
        """The later calls that the products so far do as well."""
        self._scratch = Memory("temporary", 0)  # one for all, of which little leaves the cache
        self._readers: dict[Memory, list[int]] = defaultdict(list)
        for position, call in enumerate(graph.calls):
            for memory in {view.memory for view in call.views()}:
                self._readers[memory].append(position)

    def lower(self, position: int) -> list[Statement] | None:
        call = self.graph.calls[position]
        arguments, out = call.arguments, call.results[0] if call.results else None
        if call.name not in _FACTORS or out is None or out.dtype != torch.float32:
            return None
        left, right = (arguments[name] for name in _FACTORS[call.name])
        is_plain = (
            arguments.get("alpha", 1) == arguments.get("beta", 1) == 1 and "out" not in arguments
        )
        if not is_plain or call.is_in_place or call.is_exact or 0 in (left.size, right.size):
            return None

        start, extra = ("ZERO", left) if "beta" not in arguments else ("BIAS", arguments["self"])
        finish = "PLAIN"
        absorbed = self._activation_of(position, out, may_mask=start == "ZERO")
        if absorbed is not None:
            self.absorbed.add(absorbed)
            out = absorbed.results[0] or out
            finish, activations = _GRADIENTS.get(absorbed.name, ("RELU", ""))
            extra = absorbed.arguments.get(activations, extra)
        if start == "BIAS" or finish in ("MASK", "SLOPE"):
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
        size = depth * (_WIDEST_PANEL + 2 * rows + _TALLEST_TILE)
        self._scratch.nbytes = max(self._scratch.nbytes, 4 * size)
        scratch = View(self._scratch, torch.float32, (size,), (1,))
        return [Statement(body, [*views, scratch], [out.memory])]

    def _activation_of(self, position: int, out: View, may_mask: bool) -> Call | None:
        """The ReLU, or activation's gradient, that alone reads `out` and can be done at once."""
        graph, places = self.graph, self._readers[out.memory]
        readers = [graph.calls[place] for place in places]
        if not readers or (result := readers[0].results[0] if readers[0].results else None) is None:
            return None
        first = readers[0]
        if first.name == "relu" and first.arguments["self"] == result == out:
            return first  # in place
        is_returned = any(view.memory is out.memory for view in graph.outputs)
        is_gradient = first.name in _GRADIENTS and first.arguments.get("threshold", 0) == 0
        if not (may_mask and is_gradient) or len(readers) > 1 or is_returned:
            return None
        if first.is_in_place:  # its result may be in use until then
            return None
        mask = first.arguments[_GRADIENTS[first.name][1]]
        mask_is_ready = not any(
            call.is_in_place or mask.memory in [v.memory for v in call.results if v]
            for call in graph.calls[position + 1 : places[0]]
        )
        fits = first.arguments["grad_output"] == out and mask.memory is not out.memory
        fits = fits and result.shape == out.shape and result.dtype == mask.dtype == out.dtype
        return first if mask_is_ready and fits else None
