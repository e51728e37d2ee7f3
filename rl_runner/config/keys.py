"""Configs as nested mappings of keys: merged, flattened and compared."""

import re
from collections.abc import Mapping
from dataclasses import MISSING
from typing import Any

from rl_runner.config.values import as_lists
from rl_runner.errors import InputError
from rl_runner.system.credentials import HIDDEN


def merge(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Mappings merge recursively; lists and scalars replace.

    The parts of a dotted key are text, so `table.1` also means the key 1, or a list's second item.
    """
    merged = dict(base)
    for spelled, value in overrides.items():
        key = _meant_by(spelled, base)
        merged[key] = _merged(merged.get(key), value, spelled)
    return merged


def _merged(old: Any, new: Any, name: str) -> Any:
    if isinstance(new, Mapping) and isinstance(old, Mapping):
        return merge(old, new)
    are_places = isinstance(new, Mapping) and new and all(map(_spells_a_number, new))
    if are_places and isinstance(old, list | tuple):
        items = merge(dict[Any, Any](enumerate(old)), new)
        if len(items) > len(old) or not old:
            raise InputError(f"{name} is a list of {len(old)}, whose items count from 0.")
        return type(old)(items.values())
    return new


def _meant_by(key: Any, mapping: Mapping[Any, Any]) -> Any:
    if not isinstance(key, str) or key in mapping:
        return key
    others = [other for other in mapping if not isinstance(other, str)]
    if _spells_a_number(key) and others and len(others) == len(mapping):
        return int(key)
    return next((other for other in others if str(other).lower() == key.lower()), key)


def _spells_a_number(key: Any) -> bool:
    return isinstance(key, str) and bool(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", key))


def with_keys_as_meant(value: Any) -> Any:
    """Hydra puts the text '1' of an override beside a file's key 1. Here it takes its place."""
    if isinstance(value, list):
        return [with_keys_as_meant(item) for item in value]
    if not isinstance(value, Mapping):
        return value
    parts = {key: with_keys_as_meant(item) for key, item in value.items()}
    spelled = {k: parts.pop(k) for k in value if _spells_a_number(k) or k in ("true", "false")}
    return (
        merge(parts, spelled)
        if any(not isinstance(k, str) for k in parts)
        else {key: (parts | spelled)[key] for key in value}
    )


def flatten(keys: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested mappings as one mapping with dotted keys."""
    flat = {}
    for key, value in keys.items():
        if isinstance(value, Mapping):
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def nest(dotted_key: str, value: Any) -> dict[str, Any]:
    first, _, rest = dotted_key.partition(".")
    return {first: nest(rest, value) if rest else value}


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, str]:
    """For each dotted key whose value differs, the text `old -> new`. A tuple equals a list."""
    before, after = (flatten(as_lists(side, is_deep=True)) for side in (old, new))
    shown = {
        key: [repr(side[key]) if key in side else "unset" for side in (before, after)]
        for key in {**before, **after}
        if before.get(key, MISSING) != after.get(key, MISSING)
        and not (before.get(key) == HIDDEN and key in after)
    }
    return {key: f"{was} -> {now}" for key, (was, now) in shown.items() if was != now}  # NaN
