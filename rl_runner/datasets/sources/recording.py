"""A recording of ours: a CSV file, its description, and perhaps its large arrays."""

import math
import zlib
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import yaml

from rl_runner.analysis.recordings.recorder import FORMAT
from rl_runner.datasets.sheets.steps import Columns, StepReader
from rl_runner.datasets.source import Chunk, Layouts, Source, is_mask, lacks_mask, layouts_for
from rl_runner.errors import InputError
from rl_runner.spaces import MASK_KEY, ActionLayout, ObservationLayout, layout_for, space_from_data

ABOUT = ".about.yaml"
Part = dict[str, Any]
"""Its `shape`, and its `columns` or the name of its `arrays`."""


def recording_source(path: Path, layouts: Layouts | None, is_masked: bool) -> Source:
    with _refusing_damage(about_path := path.with_suffix(ABOUT)):
        about = yaml.safe_load(about_path.read_text(encoding="utf-8"))
        if about["format"] > FORMAT:
            raise InputError(f"{path} was recorded by a newer rl_runner. Upgrade this one.")
        spaces = [space_from_data(about[f"{key}_space"]) for key in ("observation", "action")]
        own = layout_for(spaces[0], ActionLayout(spaces[1]), bool(about[MASK_KEY]))
        described = [*about["observation"], *filter(None, [about[MASK_KEY]])]
        if is_masked and not any(map(is_mask, own.leaves)):
            raise lacks_mask(str(path))
        layout, actions = layouts_for(str(path), spaces[0], spaces[1], layouts, is_masked)
        observed, chosen = _parts_for(str(path), layout, own, described), about["action"]
        seen, acted = (
            [name for part in parts for name in part.get("columns", ())]
            for parts in (observed, chosen)
        )
        large = sum(math.prod(part["shape"]) for part in observed + chosen if "arrays" in part)
    columns = Columns(["step", *seen], acted, "reward", "episode", "terminated", "truncated")
    reader = StepReader(path, columns, large)
    return Source(
        str(path),
        reader.sheet.estimated_rows(),
        _chunks(reader, observed, chosen, path.with_suffix(".arrays.npz")),
        layout,
        actions,
        actions.size,
        observation_names=tuple(seen) if all("columns" in part for part in observed) else (),
        action_names=tuple(acted) if len(acted) == actions.size else (),
        is_newest_first=reader.is_newest_first,
        notes=reader.sheet.notes,
    )


@contextmanager
def _refusing_damage(file: Path) -> Iterator[None]:
    damage = (LookupError, TypeError, ValueError, EOFError, BadZipFile, zlib.error, yaml.YAMLError)
    try:
        yield
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"The recording's {file} cannot be read: {error.strerror}.") from None
    except damage as error:
        raise InputError(f"{file} is damaged, or is another recording's: {error!r}") from None


def _parts_for(
    name: str, layout: ObservationLayout, own: ObservationLayout, described: list[Part]
) -> list[Part]:
    """A mask may have been obeyed then and be only observed now, or the other way round."""
    each = zip(own.leaves, described, strict=True)
    parts = {MASK_KEY if is_mask(leaf) else leaf.name: part for leaf, part in each}
    for leaf in filter(is_mask, layout.leaves):
        if MASK_KEY not in parts:
            raise lacks_mask(name)
        if (size := math.prod(parts[MASK_KEY]["shape"])) != math.prod(leaf.space.shape):
            raise InputError(f"{name} has masks for {size} choices, which do not fit {leaf.space}.")
    return [parts[MASK_KEY if is_mask(leaf) else leaf.name] for leaf in layout.leaves]


def _chunks(
    reader: StepReader, observed: list[Part], chosen: list[Part], arrays: Path
) -> Generator[Chunk, None, None]:
    with ExitStack() as files:
        large = sum("arrays" in part for part in observed + chosen)
        with _refusing_damage(arrays):
            archive: Any = np.load(files.enter_context(arrays.open("rb"))) if large else {}
        member = lru_cache(large)(archive.__getitem__)

        def rows_of(part: Part, episodes: list[str], steps: np.ndarray) -> np.ndarray:
            pieces, end = [], 0
            for episode, rows in groupby(episodes):
                own = steps[end : (end := end + len(list(rows)))]
                with _refusing_damage(arrays):
                    values = member(f"{part['arrays']}-episode{episode.strip()}")
                    pieces.append(values[own].reshape(len(own), *part["shape"]))
            return np.concatenate(pieces).reshape(len(steps), -1)

        def batches(
            parts: list[Part], cells: np.ndarray, episodes: list[str], steps: np.ndarray
        ) -> list[np.ndarray]:
            ends = np.cumsum([len(part.get("columns", ())) for part in parts])
            each = zip(parts, np.split(cells, ends[:-1], axis=1), strict=True)
            return [rows_of(p, episodes, steps) if "arrays" in p else own for p, own in each]

        before = np.array([[-1, 0]])
        for block, chunk in reader.chunks():
            assert chunk.episodes is not None
            steps, cells = chunk.observations[0][:, 0].astype(int), chunk.observations[0][:, 1:]
            rows = np.vstack([before, np.column_stack([chunk.episodes, steps])])
            _require_each_step(chunk, np.diff(rows, axis=0))
            before, episodes = rows[-1:], reader.cells(block, "episode")
            chunk.observations = batches(observed, cells, episodes, steps)
            acted = np.where(chunk.acts, steps, 0)  # arrays of actions have no final row
            chunk.actions = np.hstack(batches(chosen, chunk.actions, episodes, acted))
            yield chunk


def _require_each_step(chunk: Chunk, changes: np.ndarray) -> None:
    if (gaps := (changes[:, 0] == 0) & (np.abs(changes[:, 1]) != 1)).any():
        raise InputError(
            f"{chunk.place(int(gaps.argmax()))}: step does not follow that of the row before. "
            "Rows were deleted or moved within an episode."
        )
