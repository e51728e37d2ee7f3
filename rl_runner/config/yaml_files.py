"""Configs as YAML files."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rl_runner.config.keys import differences
from rl_runner.config.limits import (
    MOST_CHARACTERS,
    require_no_resolvers,
    require_small_text,
    require_small_when_resolved,
)
from rl_runner.config.sb3_names import SEE_THE_MANUAL
from rl_runner.config.train_config import sections_from_fields
from rl_runner.config.values import plain_data, spelled_out
from rl_runner.errors import InputError

_QUICK_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NO_BREAK_SPACE = re.compile(r"^ *(?:[\w.]+:)?\xa0", re.MULTILINE)  # as an indent, or after a key


class _Dumper(yaml.SafeDumper):
    """It quotes the text 1e3, which OmegaConf would read as a number."""


_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+\d._]+[eE][-+\d]+$"), None)


def read_config_file(path: str | Path) -> dict[str, Any]:
    """A file in either shape, as the command line's keys. Interpolations are left as written."""
    with _refusing_bad_yaml(path):
        loaded = OmegaConf.create(read_yaml_text(path))
    values = cast(dict[str, Any], OmegaConf.to_container(loaded))
    if any(
        isinstance(part, Mapping) and {"n_timesteps", "policy"} <= part.keys()
        for part in values.values()
    ):
        raise InputError(f"{path} holds settings of the RL Baselines3 Zoo. {SEE_THE_MANUAL}")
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


def read_stored_config(path: Path) -> dict[str, Any]:
    """A run's config.yaml. A report reads thousands, and OmegaConf takes twenty times as long."""
    with _refusing_bad_yaml(path):
        text = read_yaml_text(path, _QUICK_LOADER)
        keys = yaml.load(text, _QUICK_LOADER) or {}
    if "${" not in text:
        return keys
    require_no_resolvers(keys, path)
    return resolve_interpolations(keys)


def read_yaml_text(path: str | Path, loader: Any = yaml.SafeLoader) -> str:
    """The text of a YAML mapping within the limits. They are checked before anything is built."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(MOST_CHARACTERS + 1)
    except IsADirectoryError:
        raise InputError(f"{path} is a folder. Did you mean {Path(path, 'config.yaml')}?") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    try:
        require_small_text(text, path, loader)
    except (InputError, yaml.YAMLError):
        if not (pasted := _NO_BREAK_SPACE.search(text)):
            raise
        line = text.count("\n", 0, pasted.end()) + 1
        raise InputError(
            f"{path} has a no-break space in line {line}, as text from a web page may. "
            "Type a plain space there."
        ) from None
    return text


@contextmanager
def _refusing_bad_yaml(path: str | Path) -> Iterator[None]:
    try:
        yield
    except yaml.MarkedYAMLError as error:
        raise InputError(_describe_syntax_error(path, error)) from None
    except InputError:
        raise
    except RecursionError:
        raise InputError(f"{path} nests ${{...}} too deep.") from None
    except Exception as error:  # PyYAML builds a tagged value, such as `!!bool x`, unchecked
        raise InputError(f"{path} is not valid YAML: {str(error).splitlines()[0]}") from None


def _describe_syntax_error(path: str | Path, error: yaml.MarkedYAMLError) -> str:
    mark = error.problem_mark or error.context_mark
    place = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
    advice = " Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else ""
    return f"{path} is not valid YAML{place}: {error.problem}.{advice}"


def resolve_interpolations(keys: Mapping[str, Any]) -> dict[str, Any]:
    try:
        require_small_when_resolved(keys)
        config = OmegaConf.create(dict(keys))
        resolved = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise InputError(f"{error.full_key}: {str(error).splitlines()[0]}") from None
    except RecursionError:
        raise InputError("The config nests ${...} too deep.") from None
    return cast(dict[str, Any], resolved)


def config_to_yaml(keys: Mapping[str, Any]) -> str:
    plain = _escape_interpolations(spelled_out(keys, (str, int, float, bool)))
    return yaml.dump(plain, Dumper=_Dumper, allow_unicode=True, sort_keys=False)


def require_recordable(keys: Mapping[str, Any]) -> None:
    """A run whose config.yaml does not read back as its config could never be resumed."""
    text = config_to_yaml(keys)
    require_small_text(text, "The config", _QUICK_LOADER)
    read_back = yaml.load(text, _QUICK_LOADER)
    if "${" in text or "???" in text:  # OmegaConf, which is slow, gives all else back as it is
        read_back = resolve_interpolations(read_back)
    for key, change in differences(keys, plain_data(read_back, "The config")).items():
        raise InputError(f"{key} would not read back from config.yaml ({change}). Change it.")


def _escape_interpolations(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _escape_interpolations(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_escape_interpolations(item) for item in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value
