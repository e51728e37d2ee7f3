"""PettingZoo's envs: which kind a class is, and the ids in its registry."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from rl_runner.envs.layers import pettingzoo_classes
from rl_runner.envs.making.teams import Team
from rl_runner.envs.making.turns import Turns
from rl_runner.errors import InputError
from rl_runner.system.imports import require_extra

_FAMILIES = ("classic/", "butterfly/", "sisl/", "atari/", "mpe/")


@dataclass(frozen=True)
class Registered:
    spec: Any
    kind: type

    def creator(self) -> Callable[..., Any]:
        entry, limit = self.spec.entry_point, self.spec.max_cycles
        if isinstance(entry, str):
            module, _, name = entry.partition(":")
            try:
                entry = getattr(import_module(module), name)
            except ImportError as error:
                raise InputError(f"{self.spec.id} needs a package: {error}") from None
        own = ({} if limit is None else {"max_cycles": limit}) | self.spec.kwargs
        return partial(entry, **own) if own else entry


def adapter_for(made: type) -> type | None:
    pairs = zip(pettingzoo_classes(), (Team, Turns), strict=False)
    return next((adapter for base, adapter in pairs if issubclass(made, base)), None)


def registered(name: str) -> Registered | None:
    """With or without its family, as in mpe/simple_spread-v4 and simple_spread_v4."""
    if name.startswith(_FAMILIES):
        require_extra("pettingzoo", name, "pettingzoo", *["mpe2"] * name.startswith("mpe/"))
    with suppress(ImportError):
        import_module("mpe2")  # which registers its envs
    wanted = "-v".join(name.rsplit("_v", 1)) if name.rpartition("_v")[2].isdigit() else name
    found = (each for each in _entries() if wanted in (each.spec.id, each.spec.id.split("/")[-1]))
    return next(found, None)


def registered_for(function: Any) -> Registered | None:
    """Such as mpe2.simple_spread_v4:parallel_env, which has no annotation."""
    place = f"{function.__module__}:{function.__name__}"
    known = _entries() if pettingzoo_classes() else []
    return next((each for each in known if each.spec.entry_point in (function, place)), None)


def registered_ids() -> list[str]:
    return [each.spec.id for each in _entries()]


def _entries() -> list[Registered]:
    """An id that has both forms is taken as parallel."""
    if find_spec("pettingzoo") is None:
        return []
    package = import_module("pettingzoo")
    both = (package.parallel_registry, Team), (package.aec_registry, Turns)
    return [Registered(spec, kind) for registry, kind in both for spec in registry.values()]
