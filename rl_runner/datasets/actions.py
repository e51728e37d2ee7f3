"""Actions in the algorithms' units, and their space where only the values can tell it."""

from collections.abc import Collection
from functools import lru_cache

import numpy as np
from gymnasium import spaces

from rl_runner.datasets.source import Place, Source, first_in, spans
from rl_runner.datasets.table import Table
from rl_runner.errors import InputError
from rl_runner.models.policy import ActionDecoder
from rl_runner.spaces import ActionKind, ActionLayout

_ROUNDING = 1e-3  # of half the range: a bound of pi may be saved as 3.142
_FEW_CHOICES, _MOST_CHOICES = 10, 10_000
_CHOICES = {"discrete", "multi_discrete"}


def encoded(
    source: Source, layout: ActionLayout, actions: np.ndarray, acts: np.ndarray, place: Place
) -> np.ndarray:
    """The inverse of `ActionDecoder`. Rows without an action get zeros."""
    center, radius, is_choice, is_bounded = _scaling(layout)
    values, low, high = actions.astype(float), layout.low.astype(float), layout.high.astype(float)
    slack = np.where(is_choice, 0, _ROUNDING * radius + 1e-6 * np.abs(center))
    faults = (values < low - slack) | (values > high + slack)
    if is_choice.any():
        faults |= is_choice & (values != np.round(values))
    if fault := first_in(faults & acts[:, None]):
        row, n = fault
        raise InputError(
            f"{place(row)}: {source.action_name(n)} is {values[fault]:.7g}, and the actions are "
            f"{'whole numbers ' if is_choice[n] else ''}from {low[n]:.7g} to {high[n]:.7g}."
        )
    scaled = (np.clip(values, low, high) - center) / np.where(radius > 0, radius, 1)
    scaled = np.where(is_bounded, np.clip(scaled, -1, 1), scaled)
    scaled = np.where(acts[:, None], scaled + 0.0, 0)
    return scaled.astype(layout.dtype).reshape(len(actions), *layout.shape)


@lru_cache(1)
def _scaling(layout: ActionLayout) -> list[np.ndarray]:
    """For each number: its center, its radius, whether it is a choice, and whether in [-1, 1]."""
    parts = []
    for part in layout.parts or [layout]:
        yes = np.ones(part.size, bool)
        if part.counts:
            parts.append((part.low.astype(float), np.ones(part.size), yes, ~yes))
        else:
            decoder = ActionDecoder(part)
            center, radius = (x.double().numpy() for x in (decoder.center, decoder.radius))
            parts.append((center, radius, ~yes, part.bounded))
    return [np.concatenate(each) for each in zip(*parts, strict=True)]


def settled_choice(
    source: Source, discrete: bool | str, kinds: Collection[ActionKind]
) -> bool | None:
    """Whether actions are choices, as far as that is known before the values are."""
    setting = f"data.discrete={str(discrete).lower()}"
    if source.actions is not None:
        if discrete not in ("auto", source.actions.kind in _CHOICES):
            raise InputError(f"{setting} contradicts the action space {source.actions.space}.")
        return None
    can_choose = ("discrete" if source.action_size == 1 else "multi_discrete") in kinds
    can_vary = "bounded" in kinds
    if not can_choose and (discrete is True or not can_vary):
        raise InputError(
            f"This algorithm makes one choice at a step, and the actions of {source.name} have "
            f"{source.action_size} columns. Number their combinations in one column."
            if "discrete" in kinds
            else f"{setting}, but this algorithm takes no discrete actions."
        )
    if discrete is False and not can_vary:
        raise InputError(f"{setting}, but this algorithm takes only discrete actions.")
    if discrete != "auto":
        return bool(discrete)
    return None if can_choose and can_vary else can_choose


def encode_by_values(source: Source, table: Table, are_choices: bool | None) -> ActionLayout:
    """Find the space, and bring the table's actions to its units."""
    actions, acts = table.columns["actions"], table.columns["acts"]
    pieces = list(spans(table.rows, source.action_size))
    low, high = np.full((2, source.action_size), [[np.inf], [-np.inf]], np.float32)
    seen = [set[float]() for _ in low]
    for rows in pieces:
        for n, column in enumerate(actions[rows][acts[rows]].T):
            low[n], high[n] = column.min(initial=low[n]), column.max(initial=high[n])
            if are_choices is not False and len(seen[n]) <= _MOST_CHOICES:
                seen[n].update(np.unique(column).tolist())
    if are_choices is None:
        are_choices = all(map(_are_few_in_a_row, seen)) and max(map(len, seen)) > 1
        source.notes.append(_described(source, are_choices, low, high, "By their values"))
    else:
        source.notes.append(_described(source, are_choices, low, high, "As the settings imply"))
    layout = ActionLayout(
        _choices(source, low, high, seen) if are_choices else spaces.Box(low, high)
    )
    result = np.zeros((table.rows, *layout.shape), layout.dtype) if are_choices else actions
    for rows in pieces:

        def place(row: int, start: int = rows.start) -> str:
            return table.place(start + row)

        result[rows] = encoded(source, layout, actions[rows], acts[rows], place)
    table.columns["actions"] = result
    return layout


def _are_few_in_a_row(values: set[float]) -> bool:
    first = round(min(values))
    return len(values) <= _FEW_CHOICES and values == set(range(first, first + len(values)))


def _choices(
    source: Source, low: np.ndarray, high: np.ndarray, seen: list[set[float]]
) -> spaces.Space:
    first, counts = np.floor(low), np.ceil(high) - np.floor(low) + 1
    for n, count in enumerate(counts.tolist()):
        if count > _MOST_CHOICES or abs(first[n]) > 2**24 - _MOST_CHOICES:
            raise InputError(
                f"{source.action_name(n)} in {source.name} runs from {low[n]:.7g} to "
                f"{high[n]:.7g}. Choices are numbered in a row, and {_MOST_CHOICES:,} at most."
            )
        if count > len(seen[n]):
            source.notes.append(
                f"Of the {count:,.0f} choices of {source.action_name(n)}, the data shows only "
                f"{len(seen[n]):,}. Number them in a row if there are no others."
            )
    if len(counts) == 1:
        return spaces.Discrete(int(counts[0]), start=int(first[0]))
    return spaces.MultiDiscrete(counts.astype(np.int64), start=first.astype(np.int64))


def _described(
    source: Source, are_choices: bool, low: np.ndarray, high: np.ndarray, why: str
) -> str:
    ranges = [
        f"{source.action_name(n)} "
        + (f"from {least:.6g} to {most:.6g}" if least < most else f"always {least:.6g}")
        for n, (least, most) in enumerate(zip(low[:8], high[:8], strict=True))
    ]
    return (
        f"{why}, the actions are {'discrete' if are_choices else 'continuous'}: "
        f"{', '.join(ranges)}{', and more' if len(low) > len(ranges) else ''}."
    )
