"""A Minari data set's files, read without Minari, which may build the env that they name."""

import io
import json
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from rl_runner.datasets.source import (
    Chunk,
    Layouts,
    Source,
    is_mask,
    lacks_mask,
    layouts_for,
    size_of,
    spans,
)
from rl_runner.errors import InputError
from rl_runner.spaces import MASK_KEY, Leaf, ObservationLayout, space_from_data
from rl_runner.system.imports import require_extra

METADATA = "metadata.json"
_STEPS = "main_data.hdf5"


def minari_source(folder: Path, layouts: Layouts | None, is_masked: bool) -> Source:
    require_extra("minari", "A Minari data set", "h5py", "PIL")
    name = str(folder)
    with _refusing_damage(folder / METADATA):
        about = json.loads((folder / METADATA).read_text(encoding="utf-8"))
        if (kind := about.get("data_format", "hdf5")) != "hdf5":
            raise InputError(
                f"{name} is stored as {kind}, and only Minari's hdf5 is read. Load it with Minari "
                "in Python, and pass its arrays."
            )
        own = [about.get(f"{key}_space") for key in ("observation", "action")]
        if all(own):
            seen, chosen = (space_from_data(_as_ours(name, json.loads(text))) for text in own)
            layouts = layouts_for(name, seen, chosen, layouts, is_masked)
        elif layouts is None:
            raise InputError(f"{name} does not state its spaces. Name its env in env.id.")
        rows = int(about["total_steps"]) + int(about["total_episodes"])
    notes = list[str]()
    return Source(
        name, rows, _chunks(folder, layouts, notes), *layouts, layouts[1].size, notes=notes
    )


@contextmanager
def _refusing_damage(where: Path | str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, LookupError, TypeError, ValueError, AttributeError, AssertionError) as error:
        raise InputError(f"{where} cannot be read as Minari's: {error}") from None


def _as_ours(name: str, space: dict[str, Any]) -> dict[str, Any]:
    """Minari's description of a space, as `space_from_data` takes it."""
    kind, parts = space["type"], space.get("subspaces", {})
    if kind == "Dict":
        return {"type": kind, "parts": [[key, _as_ours(name, parts[key])] for key in parts]}
    if kind == "Tuple":
        return {"type": kind, "parts": [_as_ours(name, part) for part in parts]}
    if kind not in ("Box", "Discrete", "MultiDiscrete", "MultiBinary"):
        raise InputError(f"No algorithm fits {name}, which has a {kind} space.")
    shape = np.ravel(space["n"]).tolist() if kind == "MultiBinary" else ()
    return {"shape": shape, "dtype": "int64", "n": space.get("nvec"), **space}


def _chunks(folder: Path, layouts: Layouts, notes: list[str]) -> Generator[Chunk, None, None]:
    import h5py

    layout, chosen = layouts[0], ObservationLayout(layouts[1].space).leaves
    width = sum(map(size_of, [*layout.leaves, *chosen]))
    with _refusing_damage(folder / _STEPS), h5py.File(folder / _STEPS, "r") as file:
        for number in sorted(int(key.removeprefix("episode_")) for key in file):
            where = f"{folder}, episode {number}"
            with _refusing_damage(where):
                group = file[f"episode_{number}"]
                results = [group[key][()] for key in ("rewards", "terminations", "truncations")]
                steps = len(results[0])
                observed = [_observed(group, layout, leaf, where) for leaf in layout.leaves]
                acted = [_member(group["actions"], leaf.path) for leaf in chosen]
                lengths = {len(x) - 1 for x in observed} | {len(x) for x in acted + results}
                if lengths != {steps} or np.any(results[1][:-1]) or np.any(results[2][:-1]):
                    raise InputError(
                        f"{where} is not one episode: it needs one more observation than "
                        f"rewards, an action for each of its {steps} rewards, and no early end."
                    )
                for rows in spans(steps + 1, width):
                    acts = np.arange(rows.start, rows.stop) < steps
                    read = partial(_rows, rows, notes)
                    rewards, terminated, truncated = (_padded(x[rows], rows) for x in results)
                    yield Chunk(
                        partial(_place, where, rows.start),
                        list(map(read, observed, layout.leaves)),
                        np.hstack([_padded(x, rows) for x in map(read, acted, chosen)]),
                        rewards.reshape(len(acts)),
                        terminated.reshape(len(acts)).astype(bool),
                        truncated.reshape(len(acts)).astype(bool),
                        acts,
                    )


def _observed(group: Any, layout: ObservationLayout, leaf: Leaf, where: str) -> Any:
    if not is_mask(leaf):
        return _member(group["observations"], leaf.path[layout.is_masked :])
    for path in f"observations/{MASK_KEY}", f"infos/{MASK_KEY}":
        if path in group:
            return group[path]
    raise lacks_mask(where)


def _member(group: Any, path: tuple[str | int, ...]) -> Any:
    for key in path:
        group = group[key if isinstance(key, str) else f"_index_{key}"]
    return group


def _rows(rows: slice, notes: list[str], stored: Any, leaf: Leaf) -> np.ndarray:
    """Flat ones."""
    values, space = stored[rows], leaf.space
    is_image = isinstance(space, spaces.Box) and space.dtype == np.uint8 and len(space.shape) > 1
    if is_image and values.ndim <= 2:
        from PIL import Image

        values = np.array([Image.open(io.BytesIO(row), formats=["JPEG"]) for row in values])
        if not notes:
            notes.append("Its images were stored as JPEG, so they differ a little from the env's.")
    return values.reshape(len(values), size_of(leaf))


def _padded(values: np.ndarray, rows: slice) -> np.ndarray:
    """With zeros for the row of the final observation."""
    missing = np.zeros((rows.stop - rows.start - len(values), *values.shape[1:]), values.dtype)
    return np.concatenate([values, missing])


def _place(episode: str, start: int, row: int) -> str:
    return f"{episode}, step {start + row}"
