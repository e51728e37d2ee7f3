"""Checks a user's algorithm class for what would otherwise do nothing, or fail late."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import Field, fields
from difflib import get_close_matches
from typing import Any, Generic
from unittest.mock import patch

from rl_runner.algorithms.base import Algorithm
from rl_runner.algorithms.off_policy import OffPolicyAlgorithm
from rl_runner.algorithms.on_policy import OnPolicyAlgorithm
from rl_runner.algorithms.settings import AlgorithmSettings, Reasons
from rl_runner.errors import InputError
from rl_runner.models.modules import is_shipped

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
        raise InputError(
            f"{name} must be a subclass of an algorithm in rl_runner.algorithms, or of "
            "rl_runner.Controller."
        )
    lacking = [] if hasattr(algorithm, "action_kinds") else ["action_kinds"]
    for method in ("build", "explore", "update"):
        blanks = (vars(Algorithm).get(method), vars(OffPolicyAlgorithm).get(method))
        lacking += [method] * (getattr(algorithm, method) in blanks)
    if lacking:
        raise InputError(f"{name} lacks {', '.join(lacking)}. See docs/own-method.md.")
    keys = algorithm.reads_info
    if not (isinstance(keys, tuple | list) and all(isinstance(key, str) for key in keys)):
        raise InputError(
            f"{name}.reads_info must be a tuple of keys, such as ('cost',), not {keys!r}."
        )
    if hasattr(algorithm, "draw_batch") == hasattr(algorithm, "prepare_rollout"):
        hooks = ["draw_batch", "prepare_rollout"]
        own, other = hooks if issubclass(algorithm, OffPolicyAlgorithm) else hooks[::-1]
        raise InputError(
            f"{name} has {other}, which its family never calls. It can override {own}."
        )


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


def misnamed_hooks(algorithm: type[Algorithm], name: str) -> Reasons:
    """The user's methods that look like a loss to override, and that no code of ours calls."""
    ours = [base for base in algorithm.__mro__ if is_shipped(base)]
    hooks = [hook for hook in _HOOKS if any(hook in vars(base) for base in ours)]
    methods = [n for base in _users_bases(algorithm) for n, m in vars(base).items() if callable(m)]
    if any(hook in methods for hook in hooks):  # its author knows them, and the rest are helpers
        methods = [method for method in methods if method.startswith("compute_")]
    advice = f"Override {' or '.join(hooks)}" if hooks else "Call it from `update`"
    return {
        method: f"{name} has the method {method}, which nothing calls. {advice}, or if it is a "
        "helper that a rehearsal of a few updates does not reach, give it another name."
        for method in methods
        if method not in hooks
        and (_LIKE_A_HOOK.fullmatch(method) or get_close_matches(method, _HOOKS, cutoff=0.9))
    }


@contextmanager
def striking_what_is_read(names: Reasons, kind: type, *of_ours: str) -> Iterator[None]:
    """Takes each attribute out of `names` that a user's code reads from an instance of `kind`.

    For those `of_ours`, a read by an update of ours counts too.
    """
    read: Any = kind.__getattribute__

    def striking(instance: Any, name: str) -> Any:
        reader = sys._getframe(1).f_globals.get("__name__", "")
        is_an_update = reader.startswith(f"{__package__}.") and reader != Algorithm.__module__
        if (name in of_ours and is_an_update) or not reader.startswith("rl_runner."):
            names.pop(name, None)
        return read(instance, name)

    with patch.object(kind, "__getattribute__", striking):
        yield


def _users_bases(kind: type) -> list[type]:
    return [base for base in kind.__mro__ if not is_shipped(base) and base not in (Generic, object)]
