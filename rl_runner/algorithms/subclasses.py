"""Checks a user's algorithm class for what would otherwise do nothing, or fail late."""

import inspect
import re
from collections.abc import Iterator
from dataclasses import Field, fields
from difflib import get_close_matches
from types import CodeType
from typing import Any

from rl_runner.algorithms.base import Algorithm, AlgorithmSettings
from rl_runner.algorithms.off_policy import OffPolicyAlgorithm
from rl_runner.algorithms.on_policy import OnPolicyAlgorithm
from rl_runner.errors import InputError

_HOOKS = ("compute_loss", "compute_critic_loss", "compute_actor_loss")
# A helper's name, such as q_loss, is not among these.
_LIKE_A_HOOK = re.compile(
    r"((compute|calculate|calc|get)_((critic|actor|policy|value|q)_)?|(critic|actor)_)?loss(es)?"
)


def require_usable(algorithm: Any, name: str) -> None:
    if not (
        isinstance(algorithm, type)
        and issubclass(algorithm, OnPolicyAlgorithm | OffPolicyAlgorithm)
    ):
        raise InputError(f"{name} must be a subclass of an algorithm in rl_runner.algorithms.")
    lacking = [] if hasattr(algorithm, "action_kinds") else ["action_kinds"]
    for method in ("build", "explore", "update"):
        blanks = (vars(Algorithm).get(method), vars(OffPolicyAlgorithm).get(method))
        lacking += [method] * (getattr(algorithm, method) in blanks)
    if lacking:
        raise InputError(f"{name} lacks {', '.join(lacking)}. See docs/own-method.md.")
    ours, users = [base for base in algorithm.__mro__ if _is_ours(base)], _users_bases(algorithm)
    hooks = [hook for hook in _HOOKS if any(hook in vars(base) for base in ours)]
    methods = [n for base in users for n, member in vars(base).items() if callable(member)]
    if any(hook in methods for hook in hooks):  # its author knows them, and the rest are helpers
        methods = [method for method in methods if method.startswith("compute_")]
    for method in methods:
        looks_so = _LIKE_A_HOOK.fullmatch(method) or get_close_matches(method, _HOOKS, cutoff=0.9)
        if looks_so and method not in hooks and not _is_called(method, users):
            advice = f"Override {' or '.join(hooks)}" if hooks else "Call it from `update`"
            raise InputError(f"{name} has the method {method}, which nothing calls. {advice}.")


def require_declared(settings: type[AlgorithmSettings]) -> None:
    """A dataclass takes a default only from an annotated line of a decorated class."""
    defaults = {item.name: item.default for item in fields(settings)}
    for base in _users_bases(settings):
        for name in vars(base):
            value = getattr(settings, name, None)
            if isinstance(value, Field) or (name in defaults and value != defaults[name]):
                raise InputError(
                    f"{base.__name__}.{name} would be ignored. Annotate it, as in `{name}: TYPE = "
                    "VALUE`, and put @dataclass(frozen=True, kw_only=True) above the class."
                )


def attributes_read_by(algorithm: type[Algorithm]) -> set[str]:
    """The names that a user's class and its settings mention. Ours mention none."""
    classes = [*_users_bases(algorithm), *_users_bases(algorithm.settings_class)]
    return {name for code in _codes_around(classes) for name in code.co_names}


def _is_ours(base: type) -> bool:
    return base.__module__.startswith(("rl_runner.", "typing"))


def _users_bases(kind: type) -> list[type]:
    return [base for base in kind.__mro__ if not _is_ours(base) and base is not object]


def _is_called(method: str, classes: list[type]) -> bool:
    others = (code for code in _codes_around(classes) if code.co_name != method)
    return any(method in (*code.co_names, *code.co_consts) for code in others)


def _codes_around(classes: list[type]) -> Iterator[CodeType]:
    """Of the classes' methods, and of all else that their modules define."""
    members = [member for base in classes for member in vars(base).values()]
    for module in filter(None, map(inspect.getmodule, classes)):
        for own in vars(module).values():
            if getattr(own, "__module__", None) == module.__name__:
                members += vars(own).values() if isinstance(own, type) else [own]
    functions = (inspect.unwrap(getattr(member, "fget", member)) for member in members)
    # A dataclass's generated methods mention every field, and have no file.
    pending = [f.__code__ for f in functions if inspect.isfunction(f) and not _is_generated(f)]
    while pending:
        yield (code := pending.pop())
        pending += [constant for constant in code.co_consts if isinstance(constant, CodeType)]


def _is_generated(function: Any) -> bool:
    return function.__name__.startswith("__") and function.__code__.co_filename == "<string>"
