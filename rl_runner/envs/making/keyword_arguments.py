"""A config's values as an env or a wrapper takes them, and what is probably a slip in them."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import suppress
from copy import deepcopy
from pathlib import Path, PurePath
from types import SimpleNamespace, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from rl_runner.config.train_config import top_level_keys
from rl_runner.envs.making.scenario import PHASES, SECTION_KEYS, Scenario
from rl_runner.errors import did_you_mean
from rl_runner.system.signatures import signature_of

_PATHS = {Path, PurePath, type(Path())}
_MEANINGS = {"none": "null", "no": "false", "off": "false", "yes": "true", "on": "true"}


def as_declared(function: Callable[..., Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """A copy, with tuples, paths and whole numbers as keys where the signature asks for them.

    YAML has no tuples or paths, and every key on a command line is text.
    """
    made = deepcopy(dict(kwargs))
    is_in_doubt = any(isinstance(value, list | str | dict) for value in made.values())
    declared = parameters_of(function) if is_in_doubt else {}  # which takes long
    for name in made.keys() & declared.keys():
        value, kinds = made[name], kinds_of(declared[name], function)
        if isinstance(value, list) and tuple in kinds and list not in kinds:
            made[name] = tuple(value)
        elif isinstance(value, str) and str not in kinds and _PATHS & kinds.keys():
            made[name] = Path(value)
        elif isinstance(value, dict) and _has_int_keys(kinds, declared[name].default):
            made[name] = {_as_int(key): item for key, item in value.items()}
    return made


def slips_in(
    function: Callable[..., Any], kwargs: Mapping[str, Any], key: Callable[[str], str]
) -> Iterator[str]:
    declared = parameters_of(function)
    for name, value in kwargs.items():
        if isinstance(value, str) and value.lower() in _MEANINGS:
            kinds = kinds_of(declared[name], function) if name in declared else {}
            if bool in kinds or (value == "None" and str not in kinds):
                yield (
                    f"{key(name)} is the text {value!r}, which counts as true in Python. "
                    "A config says null, false or true."
                )


def fault_in(
    function: Any, scenario: Scenario, ours: Sequence[str], given: Sequence[str], error: TypeError
) -> str | None:
    """What is wrong with an env's arguments, or None if the error is its own.

    It never sees those that are `ours`, and gets the `given` ones beside the scenario's.
    """
    declared = parameters_of(function).values()
    named = [each for each in declared if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]
    for name in (name for name in [*scenario.kwargs, *given] if name not in ours):
        if _takes(function, name) and f"keyword argument {name!r}" not in str(error):
            continue  # only the error tells whether `**kwargs` were handed on in vain
        if name == "num_envs" and name not in scenario.kwargs:
            return f"{scenario.id} makes a vector env, so it must take the argument num_envs."
        key = scenario.key(name)
        sections = [each for each in SECTION_KEYS if not (scenario.name and each in PHASES)]
        known = [*(each.name for each in named), *ours, *sections]
        advice = did_you_mean(name, known, key.removesuffix(name))
        for outer in (name, f"eval_{name}", f"eval_{name.removeprefix('num_')}"):
            if outer in top_level_keys():
                advice = f"Did you mean {outer}, which stands outside env?"
        return f"{key} is not an argument of {scenario.id}. {advice}"
    needed = (each.name for each in named if each.default is each.empty)
    place = f"scenarios.{scenario.name}" if scenario.name else "env"
    missing = [f"{place}.{name}=..." for name in needed if name not in [*given, *scenario.kwargs]]
    return f"{scenario.id} needs {' '.join(missing)} for {scenario.phase}." if missing else None


def _takes(function: Any, name: str) -> bool:
    with suppress(TypeError):
        return bool(signature_of(function).bind_partial(**{name: None}))
    return False


def parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    with suppress(TypeError, ValueError):  # an extension's may have no signature
        return signature_of(function).parameters
    return {}


def meaning_of(annotation: Any, function: Any) -> Any:
    """Also of one that is written as text. None if it names what is not there at run time."""
    function = getattr(function, "func", function)
    is_class = isinstance(function, type)
    function = inspect.unwrap(function.__init__ if is_class else function)
    names = {"Path": Path} | getattr(function, "__globals__", {})
    with suppress(AttributeError, NameError, SyntaxError, TypeError):
        return get_type_hints(SimpleNamespace(__annotations__={"it": annotation}), names)["it"]


def _has_int_keys(kinds: Mapping[Any, Any], default: Any) -> bool:
    is_declared = any(kinds.get(kind, ())[:1] == (int,) for kind in (dict, Mapping, MutableMapping))
    return is_declared or (isinstance(default, Mapping) and set(map(type, default)) == {int})


def _as_int(key: Any) -> Any:
    return int(key) if isinstance(key, str) and re.fullmatch(r"-?[0-9]+", key) else key


def kinds_of(parameter: inspect.Parameter, function: Any) -> dict[Any, Any]:
    """The outermost types of its annotation, or else of its default, each with its arguments."""
    hint = meaning_of(parameter.annotation, function)
    hint = type(parameter.default) if hint in (None, parameter.empty) else hint
    options = get_args(hint) if get_origin(hint) in (Union, UnionType) else [hint]
    pairs = ((get_origin(option) or option, get_args(option)) for option in options)
    return {kind: arguments for kind, arguments in pairs if isinstance(kind, type)}
