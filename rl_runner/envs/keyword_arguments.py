"""A config's values as an env or a wrapper takes them, and what is probably a slip in them."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from types import UnionType
from typing import Any, Union, get_args, get_origin

_MEANINGS = {"none": "null", "no": "false", "off": "false", "yes": "true", "on": "true"}


def as_declared(function: Callable[..., Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """A copy. YAML has no tuples or paths, so they are made where the signature asks for one."""
    declared, made = parameters_of(function), deepcopy(dict(kwargs))
    for name in made.keys() & declared.keys():
        kinds = _kinds_of(declared[name])
        if isinstance(made[name], list) and "tuple" in kinds and "list" not in kinds:
            made[name] = tuple(made[name])
        elif isinstance(made[name], str) and "path" in kinds and "str" not in kinds:
            made[name] = Path(made[name])
    return made


def slips_in(
    function: Callable[..., Any], kwargs: Mapping[str, Any], key: Callable[[str], str]
) -> Iterator[str]:
    declared = parameters_of(function)
    for name, value in kwargs.items():
        if isinstance(value, str) and value.lower() in _MEANINGS:
            kinds = _kinds_of(declared[name]) if name in declared else set()
            if "bool" in kinds or (value == "None" and "str" not in kinds):
                yield (
                    f"{key(name)} is the text {value!r}, which counts as true in Python. "
                    "A config says null, false or true."
                )


def parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    with suppress(TypeError, ValueError):  # an extension's may have no signature
        return inspect.signature(function).parameters
    return {}


def _kinds_of(parameter: inspect.Parameter) -> set[str]:
    """The outermost types of its annotation, or else of its default, by name in lower case."""
    hint = parameter.annotation
    if hint is parameter.empty:
        hint = "any" if parameter.default is parameter.empty else type(parameter.default)
    if isinstance(hint, str):
        text = re.sub(r"(Optional|Union)\[(.*)\]", r"\2", hint)
        return {
            part.rpartition(".")[2].lower()
            for part in re.findall(r"[\w.]+", re.sub(r"\[.*?\]+", "", text))
        }
    options = get_args(hint) if get_origin(hint) in (Union, UnionType) else [hint]
    names = (getattr(get_origin(option) or option, "__name__", "") for option in options)
    return {"path" if name.endswith("Path") else name.lower() for name in names}
