"""Arrays with a row for each step."""

from collections.abc import Generator, Mapping
from functools import partial, reduce
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import spaces

from rl_runner.datasets.episodes import counted
from rl_runner.datasets.source import Chunk, Layouts, Source, first_in, lacks_mask, size_of, spans
from rl_runner.errors import InputError, did_you_mean
from rl_runner.spaces import MASK_KEY, ActionLayout, Leaf, ObservationLayout, as_arrays

_NAME = "data"
_KEYS = ("observations", "actions", "rewards", "terminated", "truncated", "next_observations")
_OF_D4RL = {"terminals": "terminated", "timeouts": "truncated"}


def arrays_source(given: Mapping[str, Any], layouts: Layouts | None, is_masked: bool) -> Source:
    arrays = _by_our_keys(given)
    if is_masked and not layouts:
        raise InputError(
            "Action masks in arrays need an env, which knows the choices. Name the env, or set "
            "algo.action_mask=false."
        )
    layout = layouts[0] if layouts else ObservationLayout(_space_of(arrays["observations"]))
    observed: dict[str, list[np.ndarray]] = {
        key: _leaves_in(key, arrays[key], layout)
        for key in ("observations", "next_observations")
        if key in arrays
    }
    actions = _parts_in(arrays["actions"], layouts[1] if layouts else None)
    rest: dict[str, np.ndarray] = {
        key: _shaped(key, arrays[key], ())
        for key in ("rewards", "terminated", "truncated")
        if key in arrays
    }
    rows = len(actions[0])
    for key, parts in (observed | {"actions": actions} | {k: [v] for k, v in rest.items()}).items():
        if wrong := [len(part) for part in parts if len(part) != rows]:
            raise InputError(
                f"{_NAME}: {key} has {wrong[0]:,} rows, and actions has {rows:,}. Each needs a "
                "row for each step."
            )
    size, notes = sum(part.shape[1] for part in actions), list[str]()
    chunks = _chunks(observed, actions, rest, sum(map(size_of, layout.leaves)) + size, notes)
    known = layouts[1] if layouts else None
    return Source(_NAME, rows, chunks, layout, known, size, "rewards" in rest, notes=notes)


def _by_our_keys(given: Mapping[str, Any]) -> dict[str, Any]:
    if not hasattr(given, "keys"):
        raise InputError(f"{_NAME} must map names to arrays, and is a {type(given).__name__}.")
    arrays = {}
    for key in given:
        if str(key).split("/")[0] in ("infos", "metadata") or (values := given[key]) is None:
            continue
        if (ours := _OF_D4RL.get(key, key)) not in _KEYS:
            advice = did_you_mean(key, [*_KEYS, *_OF_D4RL])
            if key in ("done", "dones"):
                advice = "Give true ends as terminated, and time limits as truncated."
            raise InputError(f"{_NAME} has the unknown key {key}. {advice}")
        if ours in arrays:
            raise InputError(f"{_NAME} has {ours} twice, once under D4RL's name.")
        arrays[ours] = values
    # Next observations show each reset by themselves.
    needed = ["observations", "actions", "terminated"]
    for key in needed if "next_observations" in arrays else [*needed, "truncated"]:
        if key not in arrays:
            advice = "" if key in needed[:2] else " Give zeros if no episode ends in that way."
            raise InputError(f"{_NAME} needs the key {key}.{advice}")
    return arrays


def _numbers(key: str, values: Any) -> np.ndarray:
    try:
        array = np.asarray(values if isinstance(values, list) else as_arrays(values))
    except (TypeError, ValueError, RuntimeError):
        array = np.array(None)
    if array.dtype.kind not in "biuf" or not array.ndim:
        raise InputError(f"{_NAME}: {key} must be an array of numbers, with a row for each step.")
    return array


def _shaped(key: str, values: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Axes of length 1 may be there or not."""
    array = _numbers(key, values)
    if [n for n in array.shape[1:] if n != 1] != [n for n in shape if n != 1]:
        raise InputError(f"{_NAME}: a row of {key} has the shape {array.shape[1:]}, not {shape}.")
    return array.reshape(len(array), *shape)


def _space_of(values: Any) -> spaces.Space:
    if isinstance(values, Mapping):
        return spaces.Dict({key: _space_of(values[key]) for key in sorted(values)})
    if isinstance(values, tuple):
        return spaces.Tuple(map(_space_of, values))
    array = _numbers("observations", values)
    if array.dtype == np.uint8 and array.ndim > 2:
        return spaces.Box(0, 255, array.shape[1:], np.uint8)
    return spaces.Box(-np.inf, np.inf, array.shape[1:] or (1,), np.float32)


def _leaves_in(key: str, values: Any, layout: ObservationLayout) -> list[np.ndarray]:
    if layout.is_masked and isinstance(values, Mapping) and MASK_KEY in values:
        values = (values, values[MASK_KEY])
    if layout.is_masked and not (isinstance(values, tuple) and len(values) == 2):
        raise lacks_mask(f"{_NAME}[{key!r}]")
    return [_part_at(key, values, leaf) for leaf in layout.leaves]


def _part_at(key: str, values: Any, leaf: Leaf) -> np.ndarray:
    def inside(whole: Any, step: Any) -> Any:
        return getitem(whole if isinstance(whole, Mapping | tuple) else {}, step)

    try:
        part = reduce(inside, leaf.path, values)
    except (KeyError, IndexError, TypeError):
        raise InputError(
            f"{_NAME}: {key} lacks {leaf.name}. Give an array for each part, in the dicts and "
            "tuples of the env's space."
        ) from None
    return _shaped(f"{key} ({leaf.name})" if leaf.path else key, part, leaf.space.shape)


def _parts_in(values: Any, layout: ActionLayout | None) -> list[np.ndarray]:
    """Mixed actions come in their space's dicts and tuples, or side by side."""
    if layout and layout.parts and isinstance(values, Mapping | tuple):
        leaves = ObservationLayout(layout.space).leaves
        named = [Leaf(x.path, x.space, p.name) for x, p in zip(leaves, layout.parts, strict=True)]
        parts = [_part_at("actions", values, leaf) for leaf in named]
    else:
        parts = [_numbers("actions", values)]
    if not parts[0].size:
        raise InputError(f"{_NAME} has no steps.")
    parts = [part.reshape(len(part), -1) for part in parts]
    if layout and (size := sum(part.shape[1] for part in parts)) != layout.size:
        raise InputError(
            f"{_NAME}: a row of actions has the size {size}, and the env's {layout.space} has "
            f"{layout.size}."
        )
    return parts


def _chunks(
    observed: dict[str, list[np.ndarray]],
    actions: list[np.ndarray],
    rest: dict[str, np.ndarray],
    width: int,
    notes: list[str],
) -> Generator[Chunk, None, None]:
    unmarked, has_nexts = 0, "next_observations" in observed
    are_resets = has_nexts and _limits_lead_to_resets(observed, rest, width)
    if are_resets:
        notes.append(
            "At every time limit the next observation is the next episode's first, so it is not "
            "used there."
        )
    for rows in spans(len(actions[0]), width):
        count = rows.stop - rows.start
        chunk = Chunk(
            partial(_place, rows.start, ()),
            [part[rows] for part in observed["observations"]],
            np.hstack([part[rows] for part in actions]),
            rest["rewards"][rows] if "rewards" in rest else np.zeros(count),
            _flags(rest, "terminated", rows),
            _flags(rest, "truncated", rows),
            np.ones(count, bool),
        )
        if has_nexts:
            jumps = _jumps(observed, rows)
            is_marked = chunk.terminated | chunk.truncated
            unmarked += int(np.count_nonzero(jumps & ~is_marked))
            is_marked[-1] |= rows.stop == len(actions[0])
            ends = np.flatnonzero((jumps | is_marked) & ~(chunk.truncated & are_resets))
            finals = [part[rows][ends] for part in observed["next_observations"]]
            chunk = _with_finals(chunk, rows.start, ends, finals)
        yield chunk
    if unmarked:
        notes.append(
            f"After {counted(unmarked, 'unmarked step')}, the next row does not begin with the "
            "next observation. An episode ends there, as by a time limit."
        )


def _flags(rest: dict[str, np.ndarray], key: str, rows: slice) -> np.ndarray:
    values = rest[key][rows] if key in rest else np.zeros(rows.stop - rows.start)
    if fault := first_in((values != 0) & (values != 1)):
        place = _place(rows.start, (), fault[0])
        raise InputError(f"{place}: {key} is {values[fault[0]]}, and must be 0 or 1.")
    return values.astype(bool)


def _limits_lead_to_resets(
    observed: dict[str, list[np.ndarray]], rest: dict[str, np.ndarray], width: int
) -> bool:
    """As they do where the next observations are only the observations, moved up by a row."""
    limits = 0
    for rows in spans(len(rest["terminated"]) - 1, width):
        is_limit = _flags(rest, "truncated", rows) & ~_flags(rest, "terminated", rows)
        if (is_limit & _jumps(observed, rows)).any():
            return False
        limits += int(np.count_nonzero(is_limit))
    return limits > 0


def _jumps(observed: dict[str, list[np.ndarray]], rows: slice) -> np.ndarray:
    """Where the following row does not begin with this row's next observation."""
    jumps = np.zeros(rows.stop - rows.start, bool)
    for part, next_part in zip(
        observed["observations"], observed["next_observations"], strict=True
    ):
        following, claimed = part[rows.start + 1 : rows.stop + 1], next_part[rows]
        if following.dtype != claimed.dtype:
            following, claimed = following.astype(np.float32), claimed.astype(np.float32)
        differs = following != claimed[: len(following)]
        jumps[: len(following)] |= differs.any(axis=tuple(range(1, differs.ndim)))
    return jumps


def _with_finals(chunk: Chunk, start: int, ends: np.ndarray, finals: list[np.ndarray]) -> Chunk:
    def after_ends(values: np.ndarray, inserted: Any = False) -> np.ndarray:
        wide_enough = values.astype(np.result_type(values, inserted), copy=False)
        return np.insert(wide_enough, ends + 1, inserted, axis=0)

    columns = chunk.actions, chunk.rewards, chunk.terminated, chunk.truncated, chunk.acts
    return Chunk(
        partial(_place, start, (ends + 1 + np.arange(len(ends))).astype(np.int32)),
        list(map(after_ends, chunk.observations, finals)),
        *map(after_ends, columns),
    )


def _place(start: int, inserted: Any, row: int) -> str:
    given = start + row - int(np.searchsorted(inserted, row, side="right"))
    return f"{_NAME}, row {given}" + (" of next_observations" if row in inserted else "")
