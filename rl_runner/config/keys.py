"""Configs as nested mappings of keys: merged, flattened and compared."""

from collections.abc import Mapping
from dataclasses import MISSING
from typing import Any

from rl_runner.config.values import as_lists


def merge(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Mappings merge recursively; lists and scalars replace."""
    merged = dict(base)
    for key, value in overrides.items():
        both_mappings = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = merge(merged[key], value) if both_mappings else value
    return merged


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
    """For each dotted key whose value differs, the text `old -> new`."""
    # Format 1 recorded a tuple as a list.
    before, after = (flatten(as_lists(side, is_deep=True)) for side in (old, new))
    shown = {
        key: [repr(side[key]) if key in side else "unset" for side in (before, after)]
        for key in {**before, **after}
        if before.get(key, MISSING) != after.get(key, MISSING)
    }
    return {key: f"{was} -> {now}" for key, (was, now) in shown.items() if was != now}  # NaN
