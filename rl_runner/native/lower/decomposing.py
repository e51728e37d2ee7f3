"""An operation as smaller ones, which torch's own table of decompositions gives."""

from typing import Any

import torch

from rl_runner.core.torch_internals import decomposition_of, meaning_of_primitive, schema_of
from rl_runner.native.trace.graph import Call, Graph, Memory, View
from rl_runner.native.trace.tracing import Recorder


def decomposed(call: Call) -> Graph | None:
    """Its outputs stand for the call's results. It is traced on zeros, which is all it needs."""
    is_random = torch.Tag.nondeterministic_seeded in call.operation.tags
    if is_random or (function := decomposition_of(call.operation)) is None:
        return None
    recorder = _StandInRecorder()
    declared = schema_of(call.operation).arguments
    given = {name: recorder.stand_in(value) for name, value in call.arguments.items()}
    positional = [given.pop(argument.name) for argument in declared if not argument.kwarg_only]
    try:
        with torch.no_grad(), recorder:
            result = function(*positional, **given)
        results = result if isinstance(result, tuple | list) else [result]
        pairs = [(out, found) for out, found in zip(call.results, results, strict=True) if out]
        # What an operation leaves empty, as batch norm does in evaluation mode, nothing reads.
        outputs = [recorder.view(found) if out.size else out for out, found in pairs]
    except Exception:  # whatever it cannot do, torch's own operation can
        return None
    if [(v.shape, v.dtype) for v in outputs] != [(out.shape, out.dtype) for out, _ in pairs]:
        return None
    for part in recorder.graph.calls:
        part.author = "library"
    recorder.graph.outputs = outputs
    return recorder.graph


class _StandInRecorder(Recorder):
    def __init__(self) -> None:
        super().__init__([])
        self.storages: dict[Memory, torch.UntypedStorage] = {}

    def stand_in(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.stand_in(item) for item in value]
        if not isinstance(value, View):
            return value
        if (memory := value.memory) not in self.storages:
            self.storages[memory] = torch.zeros(memory.nbytes, dtype=torch.uint8).untyped_storage()
            self.memories[id(self.storages[memory])] = memory
        return value.tensor_in(self.storages[memory])

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (meaning := meaning_of_primitive(func)) is None:
            return super().__torch_dispatch__(func, types, args, kwargs)
        with self:
            return meaning(*args, **(kwargs or {}))
