"""Values checked against an annotation and a range, and copied as plain data."""

import math
import os
import types
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import MISSING, dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Literal, Union, get_args, get_origin

from rl_runner.errors import InputError

DEEPEST_NESTING = 20
_TUPLE, _ITEMS = "_tuple_", "_items_"

_UNIONS = (Union, types.UnionType)
_LISTS = (tuple, list, Sequence)
_MAPPINGS = (dict, Mapping)
_NAMES = {
    bool: "true or false",
    str: "text",
    type(None): "null",
    Path: "a path",
    object: "plain data",
}


@dataclass(frozen=True)
class Rule:
    """What a setting means, and the range of the numbers in it."""

    meaning: str = ""
    at_least: float | None = None
    above: float | None = None
    at_most: float | None = None

    def allows(self, number: float) -> bool:
        return (
            (self.at_least is None or number >= self.at_least)
            and (self.above is None or number > self.above)
            and (self.at_most is None or number <= self.at_most)
        )

    def describe_range(self) -> str:
        limits = {"at least": self.at_least, "above": self.above, "at most": self.at_most}
        words = [f"{name} {limit}" for name, limit in limits.items() if limit is not None]
        return f" ({', '.join(words)})" if words else ""


def plain_data(value: Any, key: str, depth: int = 0) -> Any:
    """A copy of `value` in the types that a stored config holds. It undoes `spelled_out`."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if depth >= DEEPEST_NESTING:
        raise InputError(f"{key} is nested too deep: the limit is {DEEPEST_NESTING} levels.")
    if isinstance(value, Mapping):
        if value.keys() == {_TUPLE} and isinstance(value[_TUPLE], list):
            return plain_data(tuple(value[_TUPLE]), key, depth)
        with suppress(TypeError, ValueError):
            if value.keys() == {_ITEMS}:
                value = {plain_data(k, key, depth + 1): item for k, item in value[_ITEMS]}
        return {
            plain_data(k, key, depth + 1): plain_data(v, f"{key}.{k}", depth + 1)
            for k, v in value.items()
        }
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    # An env would get a list in their place.
    is_an_envs = key.startswith(("env", "scenarios"))
    is_lost = is_an_envs and (hasattr(value, "_fields") or getattr(value, "ndim", 0) > 0)
    if isinstance(value, Sequence) and not (isinstance(value, str | bytes) or is_lost):
        items = [plain_data(item, key, depth + 1) for item in value]
        return tuple(items) if isinstance(value, tuple) else items
    if type(value).__module__ == "numpy" and hasattr(value, "tolist") and not is_lost:
        return plain_data(value.tolist(), key)
    way_out = (
        " Or make the env in a function of your own, and pass that to train as env=, or name it as "
        "env.id=module:function."
    )
    raise InputError(
        f"{key} holds a {type(value).__name__}, which config.yaml cannot record. "
        f"Use numbers, text, lists, tuples and mappings.{way_out * is_an_envs}"
    )


def spelled_out(value: Any, plain_keys: tuple[type, ...]) -> Any:
    """For YAML and JSON, which have no tuples, and only keys of some types."""
    if isinstance(value, Mapping):
        pairs = [[spelled_out(part, plain_keys) for part in pair] for pair in value.items()]
        return dict(pairs) if all(type(key) in plain_keys for key in value) else {_ITEMS: pairs}
    if isinstance(value, list | tuple):
        items = [spelled_out(item, plain_keys) for item in value]
        return {_TUPLE: items} if isinstance(value, tuple) else items
    return value


def as_lists(value: Any, is_deep: bool = False) -> Any:
    """Tuples as lists. Those inside mappings stay, unless it `is_deep`."""
    if is_deep and isinstance(value, Mapping):
        return {key: as_lists(item, is_deep) for key, item in value.items()}
    return [as_lists(item, is_deep) for item in value] if isinstance(value, list | tuple) else value


def is_checkable(hint: Any) -> bool:
    kind, options = _parts_of(hint)
    if kind is Literal:
        return all(type(option) in (str, int, bool, type(None)) for option in options)
    if kind in (*_UNIONS, *_LISTS, *_MAPPINGS):
        return all(is_checkable(option) for option in options if option is not ...)
    return kind in (int, float, *_NAMES)


def convert(value: Any, hint: Any, rule: Rule) -> Any:
    """`value` as the type `hint`, or MISSING."""
    kind, options = _parts_of(hint)
    if kind in _UNIONS:
        attempts = (convert(value, option, rule) for option in options)
        return next((attempt for attempt in attempts if attempt is not MISSING), MISSING)
    if kind is Literal:
        return next((o for o in options if isinstance(value, type(o)) and value == o), MISSING)
    if kind in _LISTS:
        return _convert_list(value, kind, options, rule)
    if kind in _MAPPINGS:
        return _convert_mapping(value, options, rule)
    if kind in (int, float):
        return _convert_number(value, kind, rule)
    if kind is str and isinstance(value, os.PathLike):
        return os.fspath(value)
    if kind is Path and isinstance(value, str):
        return Path(value)
    return value if isinstance(value, kind) else MISSING


def describe(hint: Any, rule: Rule) -> str:
    kind, options = _parts_of(hint)
    if kind in _UNIONS:
        return " or ".join(describe(option, rule) for option in options)
    if kind is Literal:
        return " or ".join(map(str, options))
    if _has_fixed_length(kind, options):
        items = "; ".join(describe(option, rule) for option in options)
        return f"a list of {len(options)} ({items})"
    if kind in (*_LISTS, *_MAPPINGS):
        name, item = ("a list", options[0]) if kind in _LISTS else ("a mapping", options[1])
        return name if item is object else f"{name}, each item {describe(item, rule)}"
    if kind in (int, float):
        return ("a whole number" if kind is int else "a number") + rule.describe_range()
    return _NAMES[kind]


def _parts_of(hint: Any) -> tuple[Any, tuple[Any, ...]]:
    """`list[int]` is list and (int,). What a container leaves open is `object`."""
    kind = get_origin(hint) or hint
    options = tuple(object if option is Any else option for option in get_args(hint))
    if not options and kind in (*_LISTS, *_MAPPINGS):
        return kind, (object, ...) if kind in _LISTS else (object, object)
    return kind, tuple(type(None) if o is None and kind is not Literal else o for o in options)


def _has_fixed_length(kind: Any, options: tuple[Any, ...]) -> bool:
    return kind is tuple and ... not in options


def _convert_list(value: Any, kind: Any, options: tuple[Any, ...], rule: Rule) -> Any:
    if not isinstance(value, Sequence) or isinstance(value, str):
        return MISSING
    hints = options if _has_fixed_length(kind, options) else options[:1] * len(value)
    if len(hints) != len(value):
        return MISSING
    items = [convert(item, hint, rule) for item, hint in zip(value, hints, strict=True)]
    if any(item is MISSING for item in items):
        return MISSING
    return tuple(items) if kind is tuple else items


def _convert_mapping(value: Any, options: tuple[Any, ...], rule: Rule) -> Any:
    if not isinstance(value, Mapping):
        return MISSING
    key_hint, item_hint = options
    items = {convert(k, key_hint, Rule()): convert(v, item_hint, rule) for k, v in value.items()}
    return MISSING if MISSING in items or any(v is MISSING for v in items.values()) else items


def _convert_number(value: Any, kind: type, rule: Rule) -> Any:
    if isinstance(value, str):  # PyYAML reads 1e-3 as text
        with suppress(ValueError):
            value = float(value)
    if isinstance(value, bool) or not isinstance(value, Real):
        return MISSING
    number: Any = value
    fits = abs(number) < 2**63 if isinstance(value, Integral) else math.isfinite(number)
    if not fits or (kind is int and (number != int(number) or abs(number) >= 2**63)):
        return MISSING
    return kind(number) if rule.allows(number) else MISSING
