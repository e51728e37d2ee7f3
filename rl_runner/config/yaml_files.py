"""Configs as YAML files."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rl_runner.config.keys import differences
from rl_runner.config.train_config import sections_from_fields
from rl_runner.config.values import DEEPEST_NESTING
from rl_runner.errors import InputError

_MOST_CHARACTERS = 1_000_000
_MOST_VALUES = 20_000
_NO_BREAK_SPACE = re.compile(r"^ *(?:[\w.]+:)?\xa0", re.MULTILINE)  # as an indent, or after a key


def read_config_file(path: str | Path) -> dict[str, Any]:
    """A file in either shape, as the command line's keys. Interpolations are left as written."""
    try:
        loaded = OmegaConf.create(read_yaml_text(path))
    except yaml.MarkedYAMLError as error:
        raise InputError(_describe_syntax_error(path, error)) from None
    except InputError:
        raise
    except RecursionError:
        raise InputError(f"{path} nests ${{...}} too deep.") from None
    except Exception as error:  # PyYAML builds a tagged value, such as `!!bool x`, unchecked
        raise InputError(f"{path} is not valid YAML: {str(error).splitlines()[0]}") from None
    values = cast(dict[str, Any], OmegaConf.to_container(loaded))
    has_sections = isinstance(values.get("algo"), Mapping) or "env" in values
    if not has_sections:
        return sections_from_fields(values)
    fields = [key for key in ("env_id", "env_kwargs", "algo_kwargs") if key in values]
    if fields or not all(isinstance(values.get(key, {}), Mapping) for key in ("algo", "env")):
        raise InputError(
            f"{path} mixes two shapes. Write either `algo: {{name: td3}}` and "
            "`env: {id: Pendulum-v1}`, or `algo: td3` and `env_id: Pendulum-v1`."
        )
    return values


def read_yaml_text(path: str | Path) -> str:
    """The text of a YAML mapping within the limits. They are checked before anything is built."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(_MOST_CHARACTERS + 1)
    except IsADirectoryError:
        raise InputError(f"{path} is a folder. Did you mean {Path(path, 'config.yaml')}?") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    try:
        _require_within_limits(text, path)
    except (InputError, yaml.YAMLError):
        if not (pasted := _NO_BREAK_SPACE.search(text)):
            raise
        line = text.count("\n", 0, pasted.end()) + 1
        raise InputError(
            f"{path} has a no-break space in line {line}, as text from a web page may. "
            "Type a plain space there."
        ) from None
    return text


def _require_within_limits(text: str, path: str | Path) -> None:
    if len(text) > _MOST_CHARACTERS:
        raise InputError(f"{path} is too large: the limit is {_MOST_CHARACTERS:,} characters.")
    values = 0
    open_levels: list[tuple[str | None, int]] = []
    anchored: dict[str | None, int] = {}
    for event in yaml.parse(text):
        if isinstance(event, yaml.NodeEvent):
            if not values and not isinstance(event, yaml.MappingStartEvent):
                raise InputError(f"{path} must hold a mapping of settings, such as `seed: 1`.")
            values += anchored.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if isinstance(event, yaml.CollectionStartEvent):
            open_levels.append((event.anchor, values - 1))
            anchored[event.anchor] = _MOST_VALUES  # until it ends: it must not hold itself
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before = open_levels.pop()
            anchored[anchor] = values - values_before
        if len(open_levels) > DEEPEST_NESTING + 1:
            raise InputError(f"{path} is nested too deep: the limit is {DEEPEST_NESTING} levels.")
        if values > _MOST_VALUES:
            raise InputError(
                f"{path} is too large: the limit is {_MOST_VALUES:,} values, aliases written out."
            )


def _describe_syntax_error(path: str | Path, error: yaml.MarkedYAMLError) -> str:
    mark = error.problem_mark or error.context_mark
    place = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
    advice = " Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else ""
    return f"{path} is not valid YAML{place}: {error.problem}.{advice}"


def resolve_interpolations(keys: Mapping[str, Any]) -> dict[str, Any]:
    try:
        config = OmegaConf.create(dict(keys))
        resolved = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise InputError(f"{error.full_key}: {str(error).splitlines()[0]}") from None
    return cast(dict[str, Any], resolved)


def config_to_yaml(keys: Mapping[str, Any]) -> str:
    return OmegaConf.to_yaml(_escape_interpolations(keys))


def require_recordable(keys: Mapping[str, Any]) -> None:
    """A run whose config.yaml does not read back as its config could never be resumed."""
    text = config_to_yaml(keys)
    _require_within_limits(text, "The config")
    read_back = resolve_interpolations(cast(dict, OmegaConf.to_container(OmegaConf.create(text))))
    for key, change in differences(keys, read_back).items():
        raise InputError(f"{key} would not read back from config.yaml ({change}). Change it.")


def _escape_interpolations(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _escape_interpolations(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_escape_interpolations(item) for item in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value
