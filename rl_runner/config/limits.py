"""How large a config may be. Each limit is checked before anything of that size is built."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from rl_runner.config.values import DEEPEST_NESTING
from rl_runner.errors import InputError

MOST_CHARACTERS = 1_000_000
_MOST_VALUES = 20_000
_REFERENCE = re.compile(r"\$\{\s*(\.*)([\w.\[\]-]*)\s*\}")
_NOT_DECIMAL = re.compile(r"[-+]?(0[0-7_]+|[1-9][\d_]*(:[0-5]?\d)+(\.[\d_]*)?)")

KeyPath = tuple[str, ...]


def require_small_text(text: str, source: str | Path, loader: Any = yaml.SafeLoader) -> None:
    """Also refuses numbers that YAML would read in another base than ten."""
    if len(text) > MOST_CHARACTERS:
        raise InputError(f"{source} is too large: the limit is {MOST_CHARACTERS:,} characters.")
    values = 0
    open_levels: list[tuple[str | None, int]] = []
    anchored: dict[str | None, int] = {}
    for event in yaml.parse(text, loader):
        if isinstance(event, yaml.NodeEvent):
            if not values and not isinstance(event, yaml.MappingStartEvent):
                raise InputError(f"{source} must hold a mapping of settings, such as `seed: 1`.")
            values += anchored.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if isinstance(event, yaml.ScalarEvent) and not event.style:
            _require_decimal(event, source)
        if isinstance(event, yaml.CollectionStartEvent):
            open_levels.append((event.anchor, values - 1))
            anchored[event.anchor] = _MOST_VALUES  # until it ends: it must not hold itself
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before = open_levels.pop()
            anchored[anchor] = values - values_before
        _require_within(len(open_levels), values, source)


def require_small_data(keys: Any, source: str | Path) -> None:
    """For a config that did not come as YAML. A checkpoint's may hold one list many times over."""
    characters = 0
    for count, (path, value) in enumerate(_values_in(keys, ())):
        characters += len(value) if isinstance(value, str) else 0
        _require_within(len(path), count, source)
        if characters > MOST_CHARACTERS:
            raise InputError(f"{source} is too large: the limit is {MOST_CHARACTERS:,} characters.")


def require_small_when_resolved(keys: Mapping[str, Any]) -> None:
    """`${a}${a}` doubles a value, and forty such lines would fill any memory."""
    values, sizes = dict(_values_in(keys, ())), dict[KeyPath, int]()

    def size_of(path: KeyPath) -> int:
        if path not in sizes:
            sizes[path] = 1  # OmegaConf names a cycle itself
            value = values[path]
            if isinstance(value, str):
                sizes[path] += sum(map(size_of, _referred_to(value, path, values)))
            else:
                sizes[path] += sum(size_of((*path, name)) for name, _ in _parts_of(value))
        return sizes[path]

    if size_of(()) > _MOST_VALUES or _longest_text(values, sizes) > 100 * MOST_CHARACTERS:
        raise InputError(
            f"The config is too large: the limit is {_MOST_VALUES:,} values, ${{...}} written out."
        )


def require_no_resolvers(keys: Mapping[str, Any], source: str | Path) -> None:
    """A resolver such as `${oc.env:NAME}` is a function, and a stored config may call none."""
    for path, value in _values_in(keys, ()):
        rest = _REFERENCE.sub("", _unescaped_part(value)) if isinstance(value, str) else ""
        if "${" in rest:
            raise InputError(
                f"{source} has a resolver in {'.'.join(path)}, and nothing that is stored in a "
                "run is called. Write the value out."
            )


def _require_within(depth: int, values: int, source: str | Path) -> None:
    if depth > DEEPEST_NESTING + 1:
        raise InputError(f"{source} is nested too deep: the limit is {DEEPEST_NESTING} levels.")
    if values > _MOST_VALUES:
        raise InputError(
            f"{source} is too large: the limit is {_MOST_VALUES:,} values, aliases written out."
        )


def _require_decimal(event: Any, source: str | Path) -> None:
    text = event.value
    if event.tag is None and _NOT_DECIMAL.fullmatch(text) and len(text.lstrip("+-0_")) > 1:
        raise InputError(
            f"{source} has {text} in line {event.start_mark.line + 1}, which YAML reads as "
            f"{yaml.safe_load(text)}. Write a plain number, or put it in quotes if it is text."
        )


def _parts_of(value: Any) -> list[tuple[str, Any]]:
    if isinstance(value, Mapping):
        return [(str(key), item) for key, item in value.items()]
    items = value if isinstance(value, list | tuple) else ()
    return [(str(index), item) for index, item in enumerate(items)]


def _values_in(value: Any, path: KeyPath) -> Iterator[tuple[KeyPath, Any]]:
    yield path, value
    for name, part in _parts_of(value):
        yield from _values_in(part, (*path, name))


def _unescaped_part(text: str) -> str:
    return re.sub(r"(?<!\\)(\\\\)*\\\$\{", " ", text)


def _referred_to(text: str, path: KeyPath, values: Mapping[KeyPath, Any]) -> Iterator[KeyPath]:
    """Also what a resolver is given by name, as in `${oc.select:a.b}`."""
    for dots, name in re.findall(r"(?:\$\{|:)\s*(\.*)([\w.\[\]-]*)", text) if "${" in text else ():
        target = (*(path[: -len(dots)] if dots else ()), *re.findall(r"[\w-]+", name))
        while target and target not in values:  # the way may lead through another reference
            target = target[:-1]
        if target:
            yield target


def _longest_text(values: Mapping[KeyPath, Any], sizes: Mapping[KeyPath, int]) -> int:
    """At most."""
    texts = {path: value for path, value in values.items() if isinstance(value, str)}
    references = sum(sizes[path] for path, text in texts.items() if "${" in text)
    return references * max(map(len, texts.values()), default=0)
