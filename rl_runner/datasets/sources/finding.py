"""Which kind of data a path holds."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from rl_runner.config.data_settings import DataSettings
from rl_runner.datasets.source import Layouts, Source
from rl_runner.datasets.sources.arrays import arrays_source
from rl_runner.datasets.sources.minari_folder import METADATA, minari_source
from rl_runner.datasets.sources.named_columns import columns_source
from rl_runner.datasets.sources.recording import ABOUT, recording_source
from rl_runner.errors import InputError, did_you_mean
from rl_runner.storage.paths import user_path

_COLUMN_KEYS = ("observation", "action", "reward", "episode", "terminated")


def source_for(
    settings: DataSettings,
    arrays: Mapping[str, Any] | None,
    layouts: Layouts | None,
    is_masked: bool,
) -> Source:
    if arrays is not None:
        _refuse_keys(settings, ("path", *_COLUMN_KEYS), "the data is given as arrays")
        return arrays_source(arrays, layouts, is_masked)
    if not settings.path:
        raise InputError("data.path must name a recording, a CSV file or a Minari data set.")
    path = user_path(settings.path)
    if not path.exists():
        near = [each.name for each in path.parent.glob("*")]
        advice = did_you_mean(path.name, near, only_if_near=True)
        raise InputError(f"data.path: there is no {path}, and nothing is downloaded. {advice}")
    if path.is_dir():
        for folder in path / "data", path:
            if (folder / METADATA).is_file():
                _refuse_keys(settings, _COLUMN_KEYS, f"{path} is a Minari data set")
                return minari_source(folder, layouts, is_masked)
        path = _only_recording_in(path)
    if (about := path.with_suffix(ABOUT)).is_file():
        why = f"{path} is a recording, whose columns {about.name} names"
        _refuse_keys(settings, _COLUMN_KEYS, why, ", or use a copy of the CSV file by itself")
        return recording_source(path, layouts, is_masked)
    return columns_source(path, settings, layouts, is_masked)


def description_of(path: str | None) -> dict[str, Any]:
    """That of the recording at `path`. Empty for other data, and for a fault that reading names."""
    with suppress(InputError, OSError, TypeError, ValueError, yaml.YAMLError):
        found = user_path(path or "")
        table = _only_recording_in(found) if path and found.is_dir() else found
        return dict(yaml.safe_load(table.with_suffix(ABOUT).read_text(encoding="utf-8")))
    return {}


def _refuse_keys(settings: DataSettings, keys: tuple[str, ...], why: str, other: str = "") -> None:
    if given := [f"data.{key}" for key in keys if getattr(settings, key)]:
        raise InputError(f"{' and '.join(given)} cannot apply: {why}. Leave that out{other}.")


def _only_recording_in(folder: Path) -> Path:
    """A run's folder has them in recordings/."""
    tables = sorted([*folder.glob("*.csv"), *folder.glob("recordings/*.csv")])
    found = [table for table in tables if table.with_suffix(ABOUT).is_file()]
    if len(found) == 1:
        return found[0]
    if found:
        names = ", ".join(str(table.relative_to(folder)) for table in found)
        raise InputError(f"data.path: {folder} holds {len(found)} recordings. Name one: {names}.")
    raise InputError(
        f"data.path: {folder} holds no recording, and no Minari data set's {METADATA}. "
        "For a CSV file, name the file itself."
    )
