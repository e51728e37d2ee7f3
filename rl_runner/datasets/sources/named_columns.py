"""A CSV file whose columns the data.* keys name."""

from collections import Counter
from collections.abc import Generator
from pathlib import Path

import numpy as np
from gymnasium import spaces

from rl_runner.config.data_settings import DataSettings
from rl_runner.datasets.sheets.steps import Columns, StepReader
from rl_runner.datasets.source import Chunk, Layouts, Source, lacks_mask, size_of
from rl_runner.errors import InputError
from rl_runner.spaces import ObservationLayout

_OTHER_FORMATS = (
    ".xlsx",
    ".xls",
    ".ods",
    ".npz",
    ".npy",
    ".hdf5",
    ".h5",
    ".parquet",
    ".gz",
    ".zip",
)


def columns_source(
    path: Path, settings: DataSettings, layouts: Layouts | None, is_masked: bool
) -> Source:
    seen, chosen = settings.observation, settings.action
    _check_keys(path, settings)
    if layouts:
        layout = layouts[0]
        _require_size("observation", seen, {x.name: size_of(x) for x in layout.leaves})
        _require_size("action", chosen, {x.name: x.size for x in layouts[1].parts or layouts[1:]})
    elif is_masked:
        raise lacks_mask(str(path))
    else:
        layout = ObservationLayout(spaces.Box(-np.inf, np.inf, (len(seen),), np.float32))
    columns = Columns(seen, chosen, settings.reward, settings.episode, settings.terminated)
    reader = StepReader(path, columns)
    return Source(
        str(path),
        reader.sheet.estimated_rows(),
        _chunks(reader, layout),
        layout,
        layouts[1] if layouts else None,
        len(chosen),
        has_rewards=bool(settings.reward),
        observation_names=tuple(seen),
        action_names=tuple(chosen),
        reward_name=settings.reward or "",
        is_newest_first=reader.is_newest_first,
        notes=reader.sheet.notes,
    )


def _check_keys(path: Path, settings: DataSettings) -> None:
    if path.suffix.lower() in _OTHER_FORMATS:
        raise InputError(
            f"data.path: {path} is not a CSV file. Save it as one, name a Minari data set's "
            "folder, or pass arrays in Python."
        )
    if not settings.observation or not settings.action:
        raise InputError(
            f"{path} is not a recording, so data.observation and data.action must name its "
            "columns, as in 'data.observation=[temp,price]' 'data.action=[power]'."
        )
    named = Counter([*settings.observation, *settings.action])
    if twice := [name for name, count in named.items() if count > 1]:
        raise InputError(
            f"data.observation and data.action name the column {twice[0]} twice. A policy cannot "
            "see the action that it is about to choose."
        )


def _require_size(key: str, names: tuple[str, ...], parts: dict[str, int]) -> None:
    if len(names) != sum(parts.values()):
        each = ", ".join(f"{size} for {name}" for name, size in parts.items())
        raise InputError(f"data.{key} names {len(names)} of the columns, and the env needs {each}.")


def _chunks(reader: StepReader, layout: ObservationLayout) -> Generator[Chunk, None, None]:
    ends = np.cumsum([size_of(leaf) for leaf in layout.leaves])
    for _, chunk in reader.chunks():
        chunk.observations = np.split(chunk.observations[0], ends[:-1], axis=1)
        yield chunk
