"""Records what a function does to tensors, backward pass and optimiser included."""

import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tag, Tensor
from torch.nn import Parameter, functional
from torch.overrides import TorchFunctionMode

from rl_runner.core.randomness import DRAW_TRACER, Sample, Stream
from rl_runner.core.tensors import CONDITION_TRACER
from rl_runner.core.torch_internals import OperationWatcher, schema_of
from rl_runner.native.trace.graph import Author, Call, Draw, Graph, Memory, View
from rl_runner.native.trace.nesting import UntraceableError, builder_like, collect_tensors

_LIBRARIES = frozenset({"torch", "numpy", "gymnasium", "rl_runner", *sys.stdlib_module_names})
_LEAVING_TORCH = (
    *(Tensor.numpy, Tensor.tolist, Tensor.__array__, Tensor.data_ptr, Tensor.__dlpack__),
    *(Tensor.__float__, Tensor.__int__, Tensor.__index__),
)
_FROM_LISTS = (torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor, Tensor.new)
_REBINDING_DATA = Tensor.data.__set__  # type: ignore[attr-defined]


def trace(
    function: Callable[..., Any], arguments: tuple[Any, ...], place: Callable[[], str] = str
) -> tuple[Graph, Any]:
    """Run `function` once, and undo its effects on tensors. Returns the graph and its result.

    `place` is asked at each operation where that is being made.
    """
    inputs: list[Tensor] = []
    collect_tensors(arguments, inputs, [])
    copies = [tensor.clone(memory_format=torch.contiguous_format) for tensor in inputs]
    recorder = Recorder(copies, place)
    of_draws, of_conditions = DRAW_TRACER.set(recorder.draw), CONDITION_TRACER.set(recorder.only_if)
    try:
        with _StayInTorch(), recorder:
            result = function(*builder_like(arguments)(iter(copies)))
        outputs: list[Tensor] = []
        collect_tensors((result,), outputs, [])
        if any(tensor.requires_grad for tensor in [*inputs, *outputs]):
            raise UntraceableError(
                "a gradient could pass in or out of it, where `detach` is needed"
            )
        recorder.graph.outputs = [recorder.view(tensor) for tensor in outputs]
        recorder.require_generator_untouched()
    finally:
        DRAW_TRACER.reset(of_draws)
        CONDITION_TRACER.reset(of_conditions)
        for generator, state in reversed(recorder.saved_generators):
            generator.set_state(state)
        for storage, before in recorder.saved_state:
            storage.copy_(before)
    return recorder.graph, result


class _StayInTorch(TorchFunctionMode):
    """Refuses what reads or changes a tensor without an operation that could be recorded."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _LEAVING_TORCH:
            raise UntraceableError(f"it takes values out of torch, with {func.__name__}")
        if func == _REBINDING_DATA:
            raise UntraceableError("it assigns to a tensor's `.data`, where `copy_` is needed")
        if any(map(_lists_tensors, _read_as_numbers(func, args, kwargs))):
            raise UntraceableError("it reads tensors as a list of numbers, where `stack` is needed")
        if func is functional.one_hot:
            return _one_hot(*args, **kwargs)
        return func(*args, **kwargs)


def _one_hot(input: Tensor, num_classes: int = -1) -> Tensor:
    """torch's own reads the largest index in Python, to check it."""
    if num_classes < 0:
        raise UntraceableError("it calls one_hot without num_classes")
    indices = input.unsqueeze(-1)
    return input.new_zeros(*input.shape, num_classes).scatter(-1, indices, torch.ones_like(indices))


def _read_as_numbers(func: Any, args: Any, kwargs: dict[str, Any]) -> Iterable[Any]:
    if func in (Tensor.__getitem__, Tensor.__setitem__):
        return args[1] if isinstance(args[1], tuple) else args[1:2]
    if func in (torch.tensor_split, Tensor.tensor_split):
        return [[*args[1:], *kwargs.values()]]
    return [*args, *kwargs.values()] if func in _FROM_LISTS else []


def _lists_tensors(value: Any) -> bool:
    items = value if isinstance(value, list | tuple) else []
    return any(isinstance(item, Tensor) or _lists_tensors(item) for item in items)


class Recorder(OperationWatcher):
    def __init__(self, inputs: list[Tensor], place: Callable[[], str] = str) -> None:
        super().__init__()
        self._place = place
        self.graph = Graph(generators=[torch.default_generator])
        self.generator_state = torch.get_rng_state()
        self.memories: dict[int, Memory] = {}
        self.saved_state: list[tuple[torch.UntypedStorage, torch.UntypedStorage]] = []
        self.saved_generators = [(torch.default_generator, torch.get_rng_state())]
        self._watchers: list[weakref.ref[torch.UntypedStorage]] = []
        self._is_drawing = False
        self._condition: View | None = None
        self.graph.inputs = [self.view(tensor, "input").memory for tensor in inputs]

    def view(self, tensor: Tensor, kind_if_new: Any = "state") -> View:
        if tensor.layout != torch.strided or not tensor.is_cpu:
            raise UntraceableError("it uses a sparse tensor, or one that is not on the CPU")
        if tensor.is_conj() or tensor.is_neg():
            raise UntraceableError("it conjugates a complex tensor, which torch does lazily")
        storage = tensor.untyped_storage()
        if id(storage) not in self.memories:
            # Another storage may get its id, once it is gone.
            forget = partial(self.memories.pop, id(storage))
            self._watchers.append(weakref.ref(storage, forget))
            self.memories[id(storage)] = memory = Memory(kind_if_new, storage.nbytes())
            if kind_if_new == "state":
                memory.storage = storage
                self.graph.state.append((storage, tensor.dtype))
                # All of it: batch norm writes its statistics without declaring so.
                self.saved_state.append((storage, storage.clone()))
        memory, offset = self.memories[id(storage)], int(tensor.storage_offset())
        memory.nbytes = storage.nbytes()  # `out=` makes an empty tensor grow
        if memory.kind == "state" and (tensor.requires_grad or isinstance(tensor, Parameter)):
            memory.holds_weights = True
        return View(memory, tensor.dtype, tuple(tensor.shape), tensor.stride(), offset)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self._is_drawing:
            return func(*args, **kwargs)
        _require_fixed_behaviour(func, args)
        if func is torch.ops.aten.lift_fresh.default:
            func = torch.ops.aten.clone.default  # each call starts from the literal's value
        schema = schema_of(func)
        given = dict(zip((argument.name for argument in schema.arguments), args, strict=False))
        defaults = {a.name: a.default_value for a in schema.arguments if a.has_default_value()}
        arguments = {name: self._record(v) for name, v in (defaults | given | kwargs).items()}
        is_random = Tag.nondeterministic_seeded in func.tags
        if is_random:
            self.require_generator_untouched()
        result = func(*args, **kwargs)
        if is_random:
            self.generator_state = torch.get_rng_state()
        items = result if isinstance(result, tuple | list) else [result]
        if any(isinstance(item, list | tuple) for item in items):
            raise UntraceableError(f"it uses {schema.name}, which returns lists in a tuple")
        views = [self.view(t, "temporary") if isinstance(t, Tensor) else None for t in items]
        call = Call(func, arguments, views, torch.is_grad_enabled(), _author())
        call.condition, call.place = self._condition, self._place()
        # Views are read off each tensor as it is used, so the calls that make them are not needed.
        read = {view.memory for view in call.views()}
        only_aliases = not schema.is_mutable and all(v and v.memory in read for v in views)
        if only_aliases or Tag.inplace_view in func.tags:
            return result
        if schema.is_mutable and any(view.memory.kind == "input" for view in call.written()):
            raise UntraceableError("it changes one of its arguments in place")
        self.graph.calls.append(call)
        return result

    def draw(self, stream: Stream, sample: Sample, fills: bool) -> Tensor:
        """Numbers like those that the stream would give. It does not move."""
        if self._condition is not None:
            raise UntraceableError("it draws noise for something that is not always computed")
        array = sample(np.random.default_rng(0))
        self._is_drawing = True
        tensor = torch.from_numpy(array)
        self._is_drawing = False
        storage = tensor.untyped_storage()
        self.memories[id(storage)] = memory = Memory("state", storage.nbytes(), storage)
        generator = stream.generator

        def copy_in() -> None:
            array[...] = sample(generator)

        fill = partial(sample, generator, size=None, out=array) if fills else copy_in
        self.graph.draws.append(Draw(stream, sample, memory, fill))
        return tensor

    @contextmanager
    def only_if(self, condition: Tensor) -> Iterator[None]:
        self._condition = self.view(condition)
        yield
        self._condition = None

    def require_generator_untouched(self) -> None:
        """Only operations are recorded, and setting a generator's state is none."""
        if not torch.get_rng_state().equal(self.generator_state):
            raise UntraceableError("it sets the state of torch's generator, as `checkpoint` does")

    def _record(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self._record(item) for item in value]
        if isinstance(value, torch.Generator):
            self.saved_generators.append((value, value.get_state()))
            self.graph.generators.append(value)
        return self.view(value) if isinstance(value, Tensor) else value


def is_library(module: str | None) -> bool:
    return module != "__main__" and (module or "").partition(".")[0] in _LIBRARIES


def _author() -> Author:
    """Of the operation that is being recorded, by the functions that are running."""
    authors: list[Author | None] = []
    frame: Any = sys._getframe()
    while frame:
        module = frame.f_globals.get("__name__", "")
        if module == __name__ and frame.f_code is trace.__code__:
            break
        authors.append(_author_in(module))
        frame = frame.f_back
    return "env" if "env" in authors else next(filter(None, authors), "library")


@cache
def _author_in(module: str) -> Author | None:
    """None for a module that only works for its caller, as torch's and ours here do."""
    if not is_library(module):
        return "user"
    if module.startswith("rl_runner.") and not module.startswith("rl_runner.native."):
        return "env" if module.startswith("rl_runner.envs.") else "library"
    return None


def _require_fixed_behaviour(operation: Any, args: Any) -> None:
    name = operation.overloadpacket.__name__
    if Tag.data_dependent_output in operation.tags:
        raise UntraceableError("it reads a tensor's value in Python, as `.item()` or `if` does")
    by_numbers = name == "index" and all(i is None or i.dtype == torch.int64 for i in args[1])
    if (Tag.dynamic_output_shape in operation.tags and not by_numbers) or name in (
        "resize_",
        "set_",
    ):
        raise UntraceableError(f"it uses {name}, whose result has no fixed shape")
