"""The keys `scenarios` and `randomize`, as far as they can be checked without an env."""

import re
from collections.abc import Mapping
from dataclasses import MISSING
from typing import Any

from rl_runner.config.values import Rule, convert
from rl_runner.errors import InputError

# It ends the names of metrics, which trackers take as paths, and it goes into those of files.
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,39}")


def checked_scenarios(scenarios: Mapping[Any, Any]) -> dict[str, Any]:
    """Without those that are null, which is how one is taken out of a file or a run."""
    kept = {name: keys for name, keys in scenarios.items() if keys is not None}
    spellings: dict[str, str] = {}
    for name, keys in kept.items():
        if not (isinstance(name, str) and _NAME.fullmatch(name)):
            raise InputError(
                f"scenarios: {name!r} cannot name a scenario. Use up to 40 of A-Z, a-z, 0-9, _ and "
                "-, and begin with a letter."
            )
        if not (isinstance(keys, Mapping) and keys):
            raise InputError(
                f"scenarios.{name} must hold the env's keys that it changes. A scenario is written "
                "scenarios.NAME.KEY=VALUE, as in scenarios.moon.g=1.6."
            )
        if (other := spellings.setdefault(name.lower(), name)) != name:
            raise InputError(
                f"scenarios.{other} and scenarios.{name} differ only in case, which the names of "
                "files may not keep. Rename one."
            )
    return kept


def checked_ranges(ranges: Mapping[Any, Any]) -> dict[str, Any]:
    """Without those that are null. A bound stays an int if it was written as one."""
    return {name: _range(name, given) for name, given in ranges.items() if given is not None}


def _range(name: Any, given: Any) -> list[float]:
    if not (isinstance(name, str) and name.isidentifier()):
        raise InputError(f"randomize: {name!r} is not the name of an attribute.")
    if isinstance(given, Mapping):
        raise InputError(
            f"randomize.{name} is nested too deep. Name one attribute, as in 'randomize.g=[8,12]'. "
            "To reach into an attribute, give the env a property that sets that part."
        )
    bounds = convert(given, tuple[float, float], Rule())
    if bounds is MISSING:
        raise InputError(
            f"randomize.{name} must be two finite numbers, as in 'randomize.{name}=[8,12]', "
            f"not {given!r}."
        )
    low, high = (old if type(old) is int else new for old, new in zip(given, bounds, strict=True))
    if low > high:
        raise InputError(f"randomize.{name} is [low,high], and {low} is above {high}.")
    return [low, high]
