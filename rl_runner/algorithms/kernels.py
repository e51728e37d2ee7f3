"""Marking the methods of an algorithm that can run as native code."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from torch import Tensor

from rl_runner.core.tensors import mapped

Kernel = TypeVar("Kernel", bound=Callable[..., Any])


def kernel(method: Kernel) -> Kernel:
    """Mark an algorithm's method as a function of tensors, which can then run as native code.

    It takes and returns tensors, or tuples and dicts of them, and may change the algorithm's own
    tensors in place. Its Python runs only when it is traced: it must not count, assign
    attributes, write to its arguments, or branch on a value that changes. It may draw from the
    algorithm's streams of noise.
    """

    @wraps(method)
    def run(self: Any, *arguments: Any) -> Any:
        backend = self.backend
        return method(self, *arguments) if backend is None else backend(method, self, arguments)

    vars(run)["as_a_kernel"] = method
    return cast(Kernel, run)


def for_first_rows(method: Any, fixed: Any, rows: Tensor) -> Any:
    """`method(fixed, row)` for the first row, or natively for several. The results are stacked."""
    owner, marked = getattr(method, "__self__", None), getattr(method, "as_a_kernel", None)
    # A decorator round a kernel copies its attributes, and must run for every row.
    backend = marked and marked is method.__wrapped__ and getattr(owner, "backend", None)
    results = backend.for_first_rows(marked, owner, fixed, rows) if backend else None
    return results or mapped(lambda tensor: tensor[None], method(fixed, rows[0]))
