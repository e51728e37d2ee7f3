"""Frozen dataclasses whose fields are documented, and checked for name, type and range."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, MISSING, InitVar, dataclass, field, fields
from functools import cache
from typing import Any, ClassVar, TypeVar, cast, get_origin, get_type_hints

from rl_runner.config.sb3_names import advice_from_sb3
from rl_runner.config.values import Rule, as_lists, convert, describe, is_checkable, plain_data
from rl_runner.errors import InputError, did_you_mean

S = TypeVar("S", bound="Settings")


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

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        with suppress(NameError):  # a name that is defined further down is checked at first use
            _checked_hints(cast(Any, cls))

    def __post_init__(self) -> None:
        for item in fields(self):
            converted = self._converted(item.name, getattr(self, item.name))
            object.__setattr__(self, item.name, converted)

    @classmethod
    def _converted(cls, name: str, value: Any) -> Any:
        hint, rule = _checked_hints(cast(Any, cls))[name], cls.rule(name)
        if hint == dict[str, Any] and isinstance(value, Mapping):
            converted = plain_data(value, name.removesuffix("_kwargs"))
        else:
            converted = convert(value, hint, rule)
        if converted is MISSING or (isinstance(converted, str) and not converted):
            raise InputError(f"{cls.prefix}{name} must be {describe(hint, rule)}, not {value!r}.")
        return converted

    @classmethod
    def rule(cls, name: str) -> Rule:
        for base in cls.__mro__:
            declared = getattr(base, "__dataclass_fields__", {}).get(name)
            if declared is not None and "rule" in declared.metadata:
                return declared.metadata["rule"]
        return Rule()

    @classmethod
    def from_mapping(cls: type[S], values: Mapping[str, Any]) -> S:
        cls._require_names(values)
        return cls(**values)

    @classmethod
    def checked_values(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """Each by itself, for when the others are not known yet."""
        cls._require_names(values)
        return {key: cls._converted(key, value) for key, value in values.items()}

    @classmethod
    def _require_names(cls, values: Mapping[str, Any]) -> None:
        names = {item.name for item in fields(cls)}
        for key in values:
            if key not in names:
                raise InputError(cls.objection_to_name(key))

    @classmethod
    def objection_to_name(cls, key: str) -> str:
        names = [item.name for item in fields(cls)]
        advice = (
            cls.advice.get(key)
            or advice_from_sb3(key, names, cls.prefix)
            or did_you_mean(key, names, cls.prefix)
        )
        return f"{cls.prefix}{key} is not a setting. {advice}"

    def to_mapping(self) -> dict[str, Any]:
        """A setting that is annotated as a tuple becomes one again, so it goes as a list."""
        return {
            item.name: as_lists(plain_data(getattr(self, item.name), item.name))
            for item in fields(self)
        }


@cache
def _checked_hints(settings: Any) -> dict[str, Any]:
    hints = get_type_hints(settings)
    for name, hint in hints.items():
        if (
            ClassVar not in (hint, get_origin(hint))
            and hint is not KW_ONLY
            and not isinstance(hint, InitVar)
            and not is_checkable(hint)
        ):
            raise InputError(
                f"{settings.__name__}.{name} is annotated {hint}, which cannot be checked. Use "
                "bool, int, float, str, Path, None or a Literal, or a union, tuple, list or dict "
                "of them."
            )
    return hints
