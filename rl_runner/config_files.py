"""Configs as YAML files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rl_runner.config import sections_from_fields
from rl_runner.errors import InputError


def read_config_file(path: str | Path) -> dict[str, Any]:
    """A file in either shape, as the command line's keys. Interpolations are left as written."""
    try:
        loaded = OmegaConf.create(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (yaml.YAMLError, OmegaConfBaseException) as error:
        raise InputError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(loaded, DictConfig):
        raise InputError(f"{path} must hold a mapping of settings, such as `seed: 1`.")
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


def resolve_interpolations(keys: Mapping[str, Any]) -> dict[str, Any]:
    try:
        config = OmegaConf.create(dict(keys))
        resolved = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise InputError(f"{error.full_key}: {str(error).splitlines()[0]}") from None
    return cast(dict[str, Any], resolved)


def config_to_yaml(keys: Mapping[str, Any]) -> str:
    return OmegaConf.to_yaml(_escape_interpolations(keys))


def _escape_interpolations(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _escape_interpolations(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_escape_interpolations(item) for item in value]
    return value.replace("${", r"\${") if isinstance(value, str) else value
