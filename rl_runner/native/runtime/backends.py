"""What an algorithm's `@kernel` methods are handed to, in place of being run eagerly."""

from collections.abc import Callable
from pathlib import Path
from traceback import walk_tb
from typing import Any

import torch
from torch import Tensor

from rl_runner.core.tensors import mapped
from rl_runner.errors import InputError
from rl_runner.native.emit.cpp import Code
from rl_runner.native.guards.guard import Guard
from rl_runner.native.guards.python_reads import Reading
from rl_runner.native.runtime.compiler import Compiler
from rl_runner.native.runtime.program import Program
from rl_runner.native.runtime.support import support
from rl_runner.native.runtime.verification import verified
from rl_runner.native.trace.graph import Graph
from rl_runner.native.trace.nesting import (
    PerhapsOnceError,
    UntraceableError,
    builder_like,
    collect_tensors,
)
from rl_runner.native.trace.precision import mark_exact
from rl_runner.native.trace.tracing import is_library, trace

# Tracing again costs about as much as this many native calls save.
_CALLS_FOR_A_CHANGE = 100
_FREE_CHANGES = 4
_MOST_CALLS_BETWEEN_CHECKS = 8192

Method = Callable[..., Any]


class Kernel:
    """A method, traced for one set of shapes. `traced` is what it gave then."""

    program: Program

    def __init__(self, eager: Method, graph: Graph, guard: Guard, traced: Any) -> None:
        self.eager, self.graph, self.guard, self.traced = eager, graph, guard, traced
        self.build = builder_like(traced)
        self.calls, self.checked_at, self.next_check = 0, 0, 1
        self.most_between_checks = _MOST_CALLS_BETWEEN_CHECKS

    def run(self, inputs: list[Tensor]) -> Any:
        return self.build(iter(self.program(inputs)))

    def run_eagerly(self, inputs: list[Tensor]) -> Any:
        with self.program.standing_aside():
            return self.eager(inputs)

    def take_turns(self, most: int) -> int:
        """How many calls can now be made as one, and are counted. 0: a comparison is due."""
        if (unchecked := self.next_check - 1 - self.calls) <= 0:
            return 0
        turns = min(most, unchecked, self.program.most_turns)
        self.calls += turns
        return turns

    def outputs_for(self, turns: int) -> list[Tensor]:
        return [each.new_empty(turns, *each.shape) for each in self.program.templates]


class NativeBackend:
    """Gives eager's numbers, to rounding, or says why not and takes itself off its owner.

    A kernel is traced again when what it read from Python has changed, and now and then compared
    with eager. Each owner has a backend of its own.
    """

    def __init__(self, compiler: Compiler) -> None:
        self.compiler = compiler
        self.kernels: dict[tuple[Any, ...], Kernel] = {}
        self.routines: dict[Any, Kernel] = {}
        self.changes = 0
        """How often it has had to follow Python."""
        self.obstacle: str | None = None
        """Why its owner has gone on eagerly."""
        self.warn: Callable[[str], None] = lambda text: None
        self.note: Callable[[str], None] = lambda text: None
        self._earlier_calls = 0

    def __call__(self, method: Method, owner: Any, arguments: tuple[Any, ...]) -> Any:
        inputs: list[Tensor] = []
        try:
            kernel = self.kernels.get(key := _signature(method, owner, arguments, inputs))
            if kernel and not kernel.guard.holds() and (changes := kernel.guard.changes()):
                self._drop(key, method, changes[0])
                kernel = None
            if kernel is None:
                kernel = self.kernels[key] = self.translate(method, owner, arguments)
            kernel.calls += 1
            if kernel.calls < kernel.next_check:
                return kernel.run(inputs)
            return self.check(kernel, inputs)
        except UntraceableError as error:
            reason = f"{method.__qualname__} cannot be traced: {error}"
            is_passing = isinstance(error, PerhapsOnceError)
            if not (is_passing and self._can_follow(f"in {method.__qualname__}, {error}")):
                self.give_way(owner, reason)
        return _eagerly(method, owner, arguments)

    def for_first_rows(self, method: Method, owner: Any, fixed: Any, rows: Tensor) -> Any:
        """`method(owner, fixed, row)` for as many rows as one native call takes, stacked.

        None if the next must be an ordinary call.
        """
        inputs: list[Tensor] = []
        try:
            kernel = self.kernels.get(_signature(method, owner, (fixed, rows[0]), inputs))
        except UntraceableError:  # which the ordinary call reports
            return None
        if not (kernel and kernel.guard.holds() and (turns := kernel.take_turns(len(rows)))):
            return None
        same = [each.contiguous().expand(turns, *each.shape) for each in inputs[:-1]]
        outputs = kernel.outputs_for(turns)
        kernel.program.repeat(turns, [*same, rows.contiguous(), *outputs])
        return kernel.build(iter(outputs))

    def give_way(self, owner: Any, reason: str) -> None:
        self.obstacle, owner.backend = reason, None
        self.warn(f"Going on eagerly, which is slower: {reason}.")

    def count_change(self, cause: str) -> None:
        self.changes += 1
        if self.changes == 1:
            self.warn(f"Native code is following a change in Python: {cause}.")

    def compare_again(self) -> None:
        """At each kernel's next call, so that no change in the run goes unreported."""
        for kernel in (*self.kernels.values(), *self.routines.values()):
            kernel.next_check = kernel.calls + 1

    def history(self) -> dict[str, Any]:
        return {"changes": self.changes, "obstacle": self.obstacle}

    def __deepcopy__(self, memo: dict[int, Any]) -> None:
        """Native code is bound to the original's tensors, so a copy runs eagerly."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()

    def _drop(self, key: tuple[Any, ...], method: Method, changed: str) -> None:
        self._earlier_calls += self.kernels.pop(key).calls
        if not self._can_follow(f"{changed} has changed, which {method.__qualname__} reads"):
            raise UntraceableError(
                f"it reads {changed}, which keeps changing in Python. Keep such a value in "
                "one tensor, and change that in place, as with `fill_`"
            )

    def _can_follow(self, cause: str) -> bool:
        self.count_change(cause)
        calls = self._earlier_calls + sum(kernel.calls for kernel in self.kernels.values())
        return self.changes <= _FREE_CHANGES + calls // _CALLS_FOR_A_CHANGE

    def translate(
        self, method: Method, owner: Any, arguments: Any, env: Any = None, is_kernel: bool = True
    ) -> Kernel:
        """The traced call is undone and then run natively, so a resumed run has no eager step."""
        reading = Reading({"self": owner, "env": env, getattr(method, "__name__", "step"): method})
        nested = builder_like(arguments)

        def eager(tensors: list[Tensor]) -> Any:
            return _eagerly(method, owner, nested(iter(tensors)))

        def as_a_part(*call: Any) -> Any:
            reading.outside_kernels = None
            result = _eagerly(*call)
            reading.outside_kernels = owner
            return result

        def followed(*given: Any) -> Any:
            reading.outside_kernels = None if is_kernel else owner
            with reading.following():
                return _eagerly(method, owner, given, None if is_kernel else as_a_part)

        try:
            try:
                graph, result = trace(followed, arguments)
            finally:
                changed = reading.undo()
            storages = [storage for storage, _ in graph.state]
            if gradients := reading.gradients_among(storages):
                raise UntraceableError(
                    f"it uses {gradients[0]}, as `backward` and torch.optim do. Make the optimiser "
                    "with `build_optimizer`, and use its `minimize`"
                )
            if changed:
                raise PerhapsOnceError(f"it changes {changed[0]}, which is state kept in Python")
            guard = Guard(reading, storages, support(self.compiler))
            mark_exact(graph)
            self._load(Code(graph), kernel := Kernel(eager, graph, guard, result))
            return kernel
        except UntraceableError as error:
            raise type(error)(f"{error}{_users_line(error)}") from None
        except InputError as error:  # the compiler's
            raise UntraceableError(str(error)) from None
        except Exception as error:  # if the fault is the kernel's own, eager will meet it too
            raise UntraceableError(f"tracing raised {type(error).__name__}: {error}") from None

    def _load(self, code: Code, kernel: Kernel) -> None:
        kernel.program = Program(code, self.compiler)

    def check(self, kernel: Kernel, inputs: list[Tensor]) -> Any:
        """A call that is compared with eager."""
        kernel.next_check += min(7 * kernel.calls - 6, kernel.most_between_checks)
        try:
            result = verified(kernel.run, kernel.run_eagerly, inputs, kernel.graph)
        except UntraceableError as error:
            if not (unchecked := kernel.calls - 1 - kernel.checked_at):
                raise
            raise UntraceableError(
                f"{error}, {unchecked + 1:,} calls after the two last agreed"
            ) from None
        kernel.checked_at = kernel.calls
        return result


class RehearsalBackend(NativeBackend):
    """Only traces: it finds every kernel's source, or why there is none, before a run starts."""

    def __init__(self, compiler: Compiler) -> None:
        super().__init__(compiler)
        self.codes: list[Code] = []

    def _load(self, code: Code, kernel: Kernel) -> None:
        self.codes.append(code)

    def check(self, kernel: Kernel, inputs: list[Tensor]) -> Any:
        """Every call comes here, since no later check is set."""
        return mapped(lambda tensor: tensor, kernel.traced)


def _signature(method: Method, owner: Any, arguments: Any, inputs: list[Tensor]) -> tuple[Any, ...]:
    """All that tells one trace from another. The arguments' tensors are added to `inputs`."""
    signature = [method, id(owner), torch.is_grad_enabled(), torch.is_autocast_enabled("cpu")]
    collect_tensors(arguments, inputs, signature)
    return tuple(signature)


def _users_line(error: BaseException) -> str:
    frames = reversed(list(walk_tb(error.__traceback__)))
    own = ((f, line) for f, line in frames if not is_library(f.f_globals.get("__name__")))
    return next((f" ({Path(f.f_code.co_filename).name}, line {line})" for f, line in own), "")


def _eagerly(method: Method, owner: Any, arguments: Any, inner: Method | None = None) -> Any:
    """The kernels that it calls are a part of it, and go to `inner` if they go anywhere."""
    backend, owner.backend = owner.backend, inner
    try:
        return method(owner, *arguments)
    finally:
        owner.backend = backend
