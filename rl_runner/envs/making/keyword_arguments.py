"""A config's values as an env or a wrapper takes them, and what is probably a slip in them."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from types import UnionType
from typing import Any, Union, get_args, get_origin

from rl_runner.system.signatures import signature_of

_MEANINGS = {"none": "null", "no": "false", "off": "false", "yes": "true", "on": "true"}


def as_declared(function: Callable[..., Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """A copy, with tuples, paths and whole numbers as keys where the signature asks for them.

    YAML has no tuples or paths, and every key on a command line is text.
    """
    made = deepcopy(dict(kwargs))
    is_in_doubt = any(isinstance(value, list | str | dict) for value in made.values())
    declared = parameters_of(function) if is_in_doubt else {}  # which takes long
    for name in made.keys() & declared.keys():
        kinds = _kinds_of(declared[name])
        if isinstance(made[name], list) and "tuple" in kinds and "list" not in kinds:
            made[name] = tuple(made[name])
        elif isinstance(made[name], str) and "path" in kinds and "str" not in kinds:
            made[name] = Path(made[name])
        elif isinstance(made[name], dict) and _has_int_keys(declared[name]):
            made[name] = {_as_int(key): item for key, item in made[name].items()}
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
        return signature_of(function).parameters
    return {}


def _has_int_keys(parameter: inspect.Parameter) -> bool:
    if re.search(r"^[^\[]*(Optional\[[^\[]*)?([dD]ict|Mapping)\[int,", str(parameter.annotation)):
        return True
    return isinstance(parameter.default, Mapping) and set(map(type, parameter.default)) == {int}


def _as_int(key: Any) -> Any:
    return int(key) if isinstance(key, str) and re.fullmatch(r"-?[0-9]+", key) else key


def _kinds_of(parameter: inspect.Parameter) -> set[str]:
    """The outermost types of its annotation, or else of its default, by name in lower case."""
    hint = getattr(parameter.annotation, "__forward_arg__", parameter.annotation)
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
