"""Checks a user's algorithm class for what would otherwise do nothing, or fail late."""

import inspect
import re
from collections.abc import Iterator
from difflib import get_close_matches
from types import CodeType
from typing import Any

from rl_runner.algorithms.base import Algorithm
from rl_runner.algorithms.off_policy import OffPolicyAlgorithm
from rl_runner.algorithms.on_policy import OnPolicyAlgorithm
from rl_runner.errors import InputError

_HOOKS = ("compute_loss", "compute_critic_loss", "compute_actor_loss")
_LIKE_A_HOOK = re.compile(
    r"((compute|calculate|calc|get)_)?((critic|actor|policy|value|q)_)?loss(es)?"
)


def require_usable(algorithm: Any, name: str) -> None:
    if not (
        isinstance(algorithm, type)
        and issubclass(algorithm, OnPolicyAlgorithm | OffPolicyAlgorithm)
    ):
        raise InputError(f"{name} must be a subclass of an algorithm in rl_runner.algorithms.")
    users = [base for base in algorithm.__mro__ if not _is_ours(base) and base is not object]
    lacking = [] if hasattr(algorithm, "action_kinds") else ["action_kinds"]
    for method in ("build", "explore", "update"):
        blanks = (vars(Algorithm).get(method), vars(OffPolicyAlgorithm).get(method))
        lacking += [method] * (getattr(algorithm, method) in blanks)
    if lacking:
        raise InputError(f"{name} lacks {', '.join(lacking)}. See docs/own-method.md.")
    ours = [base for base in algorithm.__mro__ if _is_ours(base)]
    hooks = [hook for hook in _HOOKS if any(hook in vars(base) for base in ours)]
    methods = [
        (n, method) for base in users for n, method in vars(base).items() if callable(method)
    ]
    for method, _ in methods:
        looks_so = _LIKE_A_HOOK.fullmatch(method) or get_close_matches(method, _HOOKS, cutoff=0.9)
        if looks_so and method not in hooks and not _is_called(method, users):
            advice = f"Override {' or '.join(hooks)}" if hooks else "Call it from `update`"
            raise InputError(f"{name} has the method {method}, which nothing calls. {advice}.")


def _is_ours(base: type) -> bool:
    return base.__module__.startswith(("rl_runner.", "typing"))


def _is_called(method: str, classes: list[type]) -> bool:
    """By the classes' other methods, or by anything else that their modules define."""
    members = [member for base in classes for member in vars(base).values()]
    for module in filter(None, map(inspect.getmodule, classes)):
        for own in vars(module).values():
            if getattr(own, "__module__", None) == module.__name__:
                members += vars(own).values() if isinstance(own, type) else [own]
    functions = (inspect.unwrap(getattr(member, "fget", member)) for member in members)
    codes = [f.__code__ for f in functions if inspect.isfunction(f) and f.__name__ != method]
    return any(method in _names_in(code) for code in codes)


def _names_in(code: CodeType) -> Iterator[Any]:
    yield from code.co_names
    for constant in code.co_consts:
        yield from _names_in(constant) if isinstance(constant, CodeType) else [constant]
