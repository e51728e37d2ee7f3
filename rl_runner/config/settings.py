"""Frozen dataclasses whose fields are documented, and checked for name, type and range."""

import math
import os
import types
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import MISSING, dataclass, field, fields
from numbers import Integral, Real
from typing import Any, ClassVar, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from rl_runner.errors import InputError, did_you_mean

DEEPEST_NESTING = 20

S = TypeVar("S", bound="Settings")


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


def setting(default: Any, meaning: str, **limits: float) -> Any:
    """Declare a field. A subclass that only changes the default assigns a plain value."""
    metadata = {"rule": Rule(meaning, **limits)}
    if isinstance(default, dict):
        return field(default_factory=default.copy, metadata=metadata)
    return field(default=default, metadata=metadata)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Converts each field to its annotated type on construction, or refuses it."""

    prefix: ClassVar[str] = ""
    advice: ClassVar[Mapping[str, str]] = {}
    """What to say about keys that users often try and that do not exist."""

    def __post_init__(self) -> None:
        hints = get_type_hints(type(self))
        for item in fields(self):
            value, hint, rule = getattr(self, item.name), hints[item.name], self.rule(item.name)
            if hint == dict[str, Any] and isinstance(value, Mapping):
                converted = plain_data(value, item.name.removesuffix("_kwargs"))
            else:
                converted = _convert(value, hint, rule)
            if converted is MISSING:
                expected = _describe(hint, rule)
                raise InputError(f"{self.prefix}{item.name} must be {expected}, not {value!r}.")
            object.__setattr__(self, item.name, converted)

    @classmethod
    def rule(cls, name: str) -> Rule:
        for base in cls.__mro__:
            declared = getattr(base, "__dataclass_fields__", {}).get(name)
            if declared is not None and "rule" in declared.metadata:
                return declared.metadata["rule"]
        return Rule()

    @classmethod
    def from_mapping(cls: type[S], values: Mapping[str, Any]) -> S:
        names = [item.name for item in fields(cls)]
        for key in values:
            if key not in names:
                advice = cls.advice.get(key) or did_you_mean(key, names, cls.prefix)
                raise InputError(f"{cls.prefix}{key} is not a setting. {advice}")
        return cls(**values)

    def to_mapping(self) -> dict[str, Any]:
        return {item.name: plain_data(getattr(self, item.name), item.name) for item in fields(self)}


def plain_data(value: Any, key: str, depth: int = 0) -> Any:
    """A copy of `value` in the types that both YAML and a checkpoint hold."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if depth >= DEEPEST_NESTING:
        raise InputError(f"{key} is nested too deep: the limit is {DEEPEST_NESTING} levels.")
    if isinstance(value, Mapping):
        return {
            plain_data(k, key): plain_data(v, f"{key}.{k}", depth + 1) for k, v in value.items()
        }
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return [plain_data(item, key, depth + 1) for item in value]
    if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
        return plain_data(value.tolist(), key)
    raise InputError(
        f"{key} holds a {type(value).__name__}, which config.yaml cannot record. "
        "Use numbers, text, lists and mappings."
    )


def _convert(value: Any, hint: Any, rule: Rule) -> Any:
    """`value` as the type `hint`, or MISSING."""
    origin, options = get_origin(hint), get_args(hint)
    if origin in (Union, types.UnionType):
        attempts = (_convert(value, option, rule) for option in options)
        return next((attempt for attempt in attempts if attempt is not MISSING), MISSING)
    if origin is Literal:
        return value if isinstance(value, str) and value in options else MISSING
    if origin is tuple:
        if not isinstance(value, Sequence) or isinstance(value, str):
            return MISSING
        items = tuple(_convert(item, options[0], rule) for item in value)
        return MISSING if MISSING in items else items
    if hint in (int, float):
        return _convert_number(value, hint, rule)
    if hint is str and isinstance(value, os.PathLike):
        return os.fspath(value)
    return value if isinstance(value, origin or hint) and value != "" else MISSING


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


def _describe(hint: Any, rule: Rule) -> str:
    origin, options = get_origin(hint), get_args(hint)
    if origin in (Union, types.UnionType):
        return " or ".join(_describe(option, rule) for option in options)
    if origin is Literal:
        return " or ".join(options)
    if origin is tuple:
        return f"a list, each item {_describe(options[0], rule)}"
    if hint in (int, float):
        return ("a whole number" if hint is int else "a number") + rule.describe_range()
    names = {bool: "true or false", str: "text", dict: "a mapping", type(None): "null"}
    return names.get(origin or hint, str(hint))
