"""A graph whose state will never change again, as a pure function in single precision."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import torch
from torch import Tag, Tensor

from rl_runner.native.trace.graph import Call, Graph, Memory, View, with_views
from rl_runner.native.trace.nesting import UntraceableError


def frozen(graph: Graph) -> Graph:
    """What no input bears on is worked out now. Its state is copies of just what it reads.

    No input may be a double.
    """
    calls = _needed(graph)
    varying = _varying(calls, graph.inputs)
    storage_of = cache(_storage_of)

    def tensor_of(view: View) -> Tensor:
        return view.tensor_in(storage_of(view.memory))

    kept = [call for call in calls if any(view.memory in varying for view in call.targets())]
    for call in calls:
        if call not in kept:
            call.in_torch(tensor_of)()
    kept = [_for_the_columns_read(call, kept, graph.outputs) for call in kept]

    @cache
    def in_singles(memory: Memory) -> Memory:
        return Memory("temporary", memory.nbytes // 2)

    @cache
    def converted(view: View) -> View:
        if view.memory not in varying:
            return _constant(tensor_of(view), view.memory.holds_weights)
        if view.dtype != torch.float64:
            return view
        return replace(view, memory=in_singles(view.memory), dtype=torch.float32)

    calls = []
    for call in kept:
        *copies, single = _apart_from_its_result(_converted(call, converted))
        calls += [*copies, single]
        if call.name in ("add", "sub") and _is_wide_constant(call.arguments["other"], varying):
            calls += _with_the_rest(single, tensor_of(call.arguments["other"]))
    return Graph(graph.inputs, calls, list(map(converted, graph.outputs)))


def _needed(graph: Graph) -> list[Call]:
    """The calls that the outputs depend on."""
    if graph.draws:
        raise UntraceableError("it draws random numbers")
    needed, calls = {view.memory for view in graph.outputs}, list[Call]()
    for call in reversed(graph.calls):
        if any(view.memory in needed for view in call.targets()):
            calls.insert(0, call)
            needed.update(view.memory for view in call.views())
            if _is_random(call):
                raise UntraceableError(f"it draws random numbers, with {call.name}{call.place}")
    for call in graph.calls:
        if any(view.memory.kind == "state" and view.memory in needed for view in call.written()):
            raise UntraceableError(f"it changes a tensor of its own, with {call.name}{call.place}")
    return calls


def _is_random(call: Call) -> bool:
    """Attention counts as random for its dropout, even if it has none."""
    return Tag.nondeterministic_seeded in call.operation.tags and bool(
        call.arguments.get("dropout_p", True)
    )


def _varying(calls: list[Call], inputs: list[Memory]) -> set[Memory]:
    """What the inputs bear on, and what changes after a call that has to stay has read it."""
    varying, count = set(inputs), 0
    while count < len(varying):
        count, read = len(varying), set[Memory]()
        for call in calls:
            sources, targets = ({v.memory for v in each} for each in (call.views(), call.targets()))
            if (sources | targets) & varying or targets & read:
                varying |= targets
                read |= sources
    return varying


def _storage_of(memory: Memory) -> torch.UntypedStorage:
    return torch.UntypedStorage(memory.nbytes) if memory.storage is None else memory.storage


def _for_the_columns_read(call: Call, calls: list[Call], outputs: list[View]) -> Call:
    """A layer's outputs may serve only in part, as where half of them are the noise's scale."""
    out = call.results[0] if call.name == "addmm" and not call.is_in_place else None
    if out is None or out.shape[0] != 1:
        return call
    views = [*outputs, *(view for other in calls for view in other.views())]
    read = [view for view in views if view.memory is out.memory]
    if not read or any(view.dtype != out.dtype for view in read):
        return call
    first = min(view.offset for view in read)
    last = max(
        view.offset + sum((n - 1) * step for n, step in zip(view.shape, view.strides, strict=True))
        for view in read
    )
    bias, weight, out = (
        view.narrow(1, first, last + 1 - first)
        for view in (call.arguments["self"].broadcast_to(out.shape), call.arguments["mat2"], out)
    )
    return replace(call, arguments=call.arguments | {"self": bias, "mat2": weight}, results=[out])


def _constant(tensor: Tensor, holds_weights: bool = False) -> View:
    """A copy without gaps, which holds once what is repeated along an axis."""
    once = tensor[tuple(slice(None if step else 1) for step in tensor.stride())]
    dtype = torch.float32 if tensor.dtype == torch.float64 else tensor.dtype
    copy = once.to(dtype, memory_format=torch.contiguous_format, copy=True).expand(tensor.shape)
    storage = copy.untyped_storage()
    memory = Memory("state", storage.nbytes(), storage, holds_weights)
    return View(memory, dtype, tuple(copy.shape), copy.stride())


def _converted(call: Call, function: Callable[[View], View]) -> Call:
    arguments = {
        name: torch.float32 if value is torch.float64 else with_views(function, value)
        for name, value in call.arguments.items()
    }
    return replace(call, arguments=arguments, results=with_views(function, call.results))


def _apart_from_its_result(call: Call) -> list[Call]:
    """No lowering reads one part of a tensor while it changes another, as torch's GRU does."""
    calls, written = [], call.written()

    def copied(view: View) -> View:
        if view in written or all(view.memory is not out.memory for out in written):
            return view
        copy = View.contiguous("temporary", view.shape, view.dtype)
        calls.append(Call(torch.ops.aten.clone.default, {"self": view}, [copy]))
        return copy

    call = _converted(call, copied)
    return [*calls, call]


def _is_wide_constant(value: object, varying: set[Memory]) -> bool:
    return isinstance(value, View) and value.dtype == torch.float64 and value.memory not in varying


def _with_the_rest(call: Call, term: Tensor) -> list[Call]:
    """A second sum, with what rounding took from the term. 294.01 less its mean needs that."""
    rest = (term - term.float()).nan_to_num(0, 0, 0)
    arguments = call.arguments | {"self": call.results[0], "other": _constant(rest)}
    return [replace(call, arguments=arguments)] if rest.any() else []
