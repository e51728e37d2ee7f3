"""Rows as episodes: in order, each with its final observation, and no step across a reset."""

import numpy as np

from rl_runner.datasets.source import Place, Source, spans
from rl_runner.datasets.table import Table
from rl_runner.errors import InputError


def arrange(source: Source, table: Table) -> None:
    """Afterwards `acts` is false for just each episode's last row."""
    is_named = "episodes" in table.columns
    goes_on, place = _put_in_order(source, table)
    terminated, truncated, acts = (table.columns[n] for n in ("terminated", "truncated", "acts"))
    before_final = goes_on & acts & ~_next(acts)
    # Some logs mark the end on the row of the final observation.
    terminated |= before_final & _next(terminated)
    terminated &= acts
    if is_named:
        _check_marks(source, place, goes_on, terminated, acts)
    has_successor = before_final | (goes_on & acts & ~terminated & ~truncated)
    del goes_on, before_final, place
    is_step = has_successor | terminated
    if lost := np.count_nonzero(acts & ~is_step):
        source.notes.append(
            f"Left out: {counted(lost, 'step')} at an episode's end without a next observation."
        )
    is_kept = is_step | _previous(has_successor)
    if stray := np.count_nonzero(~acts & ~is_kept):
        source.notes.append(f"Left out: {counted(stray, 'row')} with no action, after no step.")
    if not is_step.any():
        raise InputError(
            f"{source.name} has no step with a next observation: each of its episodes is one row."
            + (" data.episode must keep its value within an episode." if is_named else "")
        )
    acts[:] = is_step
    repeats = terminated & ~has_successor
    del has_successor, is_step
    if repeats.any() or not is_kept.all():
        rows = _repeated(is_kept.view(np.uint8) + repeats)
        table.take(rows)
        table.columns["acts"][1:] &= rows[1:] != rows[:-1]
    _clear_final_rows(table)


def counted(count: int | np.integer, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _put_in_order(source: Source, table: Table) -> tuple[np.ndarray, Place]:
    """For each row, whether the next one has the same episode's name; and where it came from."""
    episodes, order = table.columns.pop("episodes", None), None
    if source.is_newest_first:
        order = _numbers(table.rows)[::-1]
        episodes = None if episodes is None else _renumbered(episodes[::-1])
    goes_on = np.ones(table.rows, bool)
    goes_on[-1] = False
    if episodes is not None:
        goes_on[:-1] = episodes[1:] == episodes[:-1]
        if _are_interleaved(source, goes_on, int(episodes.max()) + 1):
            grouped = np.argsort(episodes, kind="stable").astype(_index_type(table.rows))
            episodes = episodes[grouped]
            goes_on[:-1] = episodes[1:] == episodes[:-1]
            order = grouped if order is None else order[grouped]
    if order is None:
        return goes_on, table.place
    del episodes
    table.take(order)
    return goes_on, lambda row: table.place(int(order[row]))


def _are_interleaved(source: Source, goes_on: np.ndarray, names: int) -> bool:
    """A name that comes back may also be used again, as a weekday is. Joining its stretches would
    then invent a step, so they are joined only where most are single rows.
    """
    stretches = np.count_nonzero(~goes_on)
    if stretches == names:
        return False
    are_interleaved = bool(2 * np.count_nonzero(~goes_on & ~_previous(goes_on)) > stretches)
    source.notes.append(
        "The episodes' rows are interleaved, and were sorted by episode."
        if are_interleaved
        else "Names in data.episode come back, and each stretch of rows is an episode of its own."
    )
    return are_interleaved


def _check_marks(
    source: Source, place: Place, goes_on: np.ndarray, terminated: np.ndarray, acts: np.ndarray
) -> None:
    """Where a column names the episodes, the marks should agree with it."""
    if (gaps := ~acts & goes_on & ~_previous(terminated & goes_on)).any():
        raise InputError(
            f"{place(int(gaps.argmax()))}: {source.action_name(0)} is empty, which it may be only "
            "in an episode's last row."
        )
    early = terminated & goes_on & (_next(acts) | _next(goes_on))
    if not early.any():
        return
    first = place(int(early.argmax()))
    if not (terminated & _previous(goes_on)).any():
        raise InputError(
            f"{first}: data.terminated marks only the first rows of episodes. If the file has the "
            "newest row first, sort it the other way."
        )
    if (twice := early & _next(terminated)).any():
        raise InputError(
            f"{place(int(twice.argmax()))}: data.terminated marks this row and the next one of "
            "its episode. Mark only the last step, and delete the rows after it."
        )
    source.notes.append(
        f"A new episode begins after {counted(np.count_nonzero(early), 'mark')} of "
        f"data.terminated where data.episode stays the same, first at {first}."
    )


def _clear_final_rows(table: Table) -> None:
    columns, acts = table.columns, table.columns["acts"]
    finals = np.flatnonzero(~acts)
    for name in "actions", "rewards", "terminated":
        columns[name][finals] = 0
    columns["truncated"][:] = acts & ~_next(acts) & ~columns["terminated"]


def _next(flags: np.ndarray) -> np.ndarray:
    return np.append(flags[1:], False)


def _previous(flags: np.ndarray) -> np.ndarray:
    return np.append(False, flags[:-1])


def _index_type(rows: int) -> type[np.integer]:
    return np.int32 if rows < 2**31 else np.int64


def _numbers(rows: int) -> np.ndarray:
    return np.arange(rows, dtype=_index_type(rows))


def _renumbered(episodes: np.ndarray) -> np.ndarray:
    """As they first appear."""
    firsts = np.full(episodes.max() + 1, len(episodes), _index_type(len(episodes)))
    np.minimum.at(firsts, episodes, _numbers(len(episodes)))
    return firsts.argsort().argsort().astype(episodes.dtype)[episodes]


def _repeated(counts: np.ndarray) -> np.ndarray:
    """Each row's number, so many times. At once, `np.repeat` would take 16 bytes for each."""
    rows, end = np.empty(int(counts.sum()), _index_type(len(counts))), 0
    for span in spans(len(counts)):
        some = np.repeat(np.arange(span.start, span.stop), counts[span])
        rows[end : (end := end + len(some))] = some
    return rows
