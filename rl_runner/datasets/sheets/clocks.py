"""What a CSV file's times and step counts say about the order of its rows."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from rl_runner.analysis.spreadsheets import plain_names
from rl_runner.datasets.sheets.numbers import numbers_in
from rl_runner.datasets.sheets.rows import Block, Sheet
from rl_runner.errors import InputError

_COUNTER = re.compile(r"(time_?)?step")
_CLOCK = re.compile(
    r"((time_?)?step|(date_?|unix_?|elapsed_?)?time(_?stamp)?|t|ts|tick)(_?[(\[].*|_(m?s|utc))?"
)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = re.compile(rf"({'|'.join(_MONTHS)})[a-z]*")
_MOMENT = re.compile(
    r"(?:(\d{1,4})[-./ ]+(\d\d?)[-./, ]+(\d{1,4}))?[t, ]*"
    r"(?:(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))?\s*([ap]m)?[-+:\d a-z]*)?"
)
_COUNTDOWN = re.compile("left|remain|until|countdown")
_NEARLY_ALL = 0.8
_STEPS_OF_A_GAP = 5


class _Clock(NamedTuple):
    name: str
    moves: np.ndarray
    """From each row to the next one of its episode."""

    @property
    def forward_share(self) -> float:
        return np.count_nonzero(self.moves > 0) / np.count_nonzero(self.moves)


def is_newest_first(
    sheet: Sheet, block: Block, episodes: np.ndarray | None, ends: np.ndarray
) -> bool:
    """By the first block. `ends` are the rows that are marked as an episode's last."""
    episodes = np.zeros(len(ends), int) if episodes is None else episodes
    stretches = np.cumsum(np.append(0, episodes[1:] != episodes[:-1]))
    # Where episodes come in long stretches, a name that comes back is another episode's.
    episodes = episodes if 2 * stretches[-1] > len(ends) else stretches
    order = np.argsort(episodes, kind="stable")
    pairs = np.column_stack([order[:-1], order[1:]])
    pairs = pairs[(episodes[pairs[:, 0]] == episodes[pairs[:, 1]]) & ~ends[pairs].any(axis=1)]
    clocks = [clock for clock in _clocks(sheet, block, pairs) if clock.moves.any()]
    if not clocks:
        return False
    # One clock that runs forward is enough: another may count down.
    clock = max(clocks, key=lambda clock: clock.forward_share)
    is_reversed = clock.forward_share < 0.5
    moves = -clock.moves if is_reversed else clock.moves
    against, gaps = moves < 0, moves > _STEPS_OF_A_GAP * np.median(moves[moves > 0])
    if against.any():
        turn = f"{clock.name} turns back at line {block.lines[pairs[against.argmax(), 1]]}"
        is_mixed = 1 - _NEARLY_ALL < clock.forward_share < _NEARLY_ALL
        if is_mixed or _COUNTER.fullmatch(plain_names([clock.name])[0]):
            raise InputError(
                f"{sheet.name}: {turn}, within an episode. Sort the rows by time, name the "
                "episodes' column in data.episode, or delete this column if it is no clock."
            )
        sheet.notes.append(f"The column {turn}. If an episode begins there, set data.episode.")
    if gaps.any():
        sheet.notes.append(
            f"The column {clock.name} jumps at line {block.lines[pairs[gaps.argmax(), 1]]}. If "
            "rows are missing there, begin a new episode."
        )
    if is_reversed:
        sheet.notes.append(f"By {clock.name} the newest row is first, so the rows were reversed.")
    return is_reversed


def _clocks(sheet: Sheet, block: Block, pairs: np.ndarray) -> Iterator[_Clock]:
    used = set(sheet.places.values())
    for place, (name, cells) in enumerate(zip(sheet.header, block.columns, strict=True)):
        plain = plain_names([name])[0]
        if _COUNTDOWN.search(plain):
            continue
        readings = _moments(cells)
        # T is often a temperature, and a time that the policy sees may be the time that is left.
        is_named = _CLOCK.fullmatch(plain) and not re.match(r"T(?![A-Za-z])", name.strip())
        if not readings and is_named and (place not in used or re.search("step|stamp", plain)):
            readings = [numbers_in(cells, mark) for mark in ".,"]
        moves = [np.diff(times[pairs])[:, 0] for times in readings if np.isfinite(times).all()]
        if moves:
            # Of day first and month first, the reading that turns least, and then moves least.
            best = max(moves, key=lambda each: (abs(np.sign(each).sum()), -abs(each).sum()))
            yield _Clock(name.strip(), best)


def _moments(cells: Sequence[str]) -> list[np.ndarray]:
    """Numbers that rise with the dates and times, for each order that a date may have."""
    fields: list[Any] = []
    for cell in cells:
        text = _MONTH.sub(lambda month: str(1 + _MONTHS.index(month[1])), cell.strip().lower())
        if not text or not (found := _MOMENT.fullmatch(text)):
            return []
        *date, hour, minute, second, half = found.groups("0")
        hours = int(hour) if half == "0" else int(hour) % 12 + 12 * (half == "pm")
        seconds = 3600 * hours + 60 * int(minute) + float(second.replace(",", "."))
        fields.append((*map(int, date), seconds))
    first, middle, last, seconds = np.array(fields).T
    orders = (first, middle, last), (last, middle, first), (last, first, middle)
    return [
        (_first_day(year, month) + day) * 86_400 + seconds
        for year, month, day in orders
        if month.max() <= 12 and day.max() <= 31
    ]


def _first_day(year: np.ndarray, month: np.ndarray) -> np.ndarray:
    months = (12 * (year - 1970) + month - 1).astype(int)
    return months.astype("datetime64[M]").astype("datetime64[D]").astype(int)
