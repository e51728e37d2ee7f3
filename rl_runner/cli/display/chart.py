"""One env's curves in a terminal, with their axes and their legend."""

from contextlib import redirect_stdout
from itertools import pairwise

import numpy as np
from plotille import Canvas
from rich.text import Text

from rl_runner.analysis.live.variants import Variant
from rl_runner.cli.display.terminal import fitted, printable
from rl_runner.config.report_settings import RETURN
from rl_runner.core.digits import score_text
from rl_runner.system.streams import result_stream

_COLORS = ("cyan", "yellow", "magenta", "green", "red", "blue", "bright_cyan", "bright_magenta")
_LETTERS = "ABCDEFGH"
_OF_TRAINING = "episode_return"
_LINES_BESIDE_THE_CANVAS = 2
LEAST_HEIGHT = 7


def chart(variants: list[Variant], metric: str | None, width: int, height: int) -> list[Text]:
    """Lines that fill the size. Without a `metric` it draws evaluations, once there are two."""
    room = min(len(_COLORS), max((height - _LINES_BESIDE_THE_CANVAS) // 3, 1))
    shown = _chosen(variants, room)
    metric = metric or _metric_for([variant for variant in shown if variant.learns])
    of_controllers = RETURN if metric == _OF_TRAINING else metric
    curves = [v.curve(metric if v.learns else of_controllers) for v in shown]
    hidden = f", {len(shown)} of {len(variants)} variants" * (len(shown) < len(variants))
    title = Text.assemble((printable(shown[0].env), "bold"), f"  {printable(metric)}{hidden}")
    rows = height - _LINES_BESIDE_THE_CANVAS - len(shown)
    lines = [title, *_plot(shown, curves, width, rows), *_legend(shown, curves, width)]
    for line in lines:
        line.truncate(width, overflow="ellipsis", pad=True)
    return lines


def _chosen(variants: list[Variant], room: int) -> list[Variant]:
    """The best controller, then those that run, then the best of the others."""
    if len(variants) <= room:
        return variants
    ranked = sorted(variants, key=lambda variant: (not variant.is_running, -variant.score))
    controllers = [variant for variant in ranked if not variant.learns][: room > 1]
    chosen = list(dict.fromkeys([*controllers, *ranked]))[:room]
    return [variant for variant in variants if variant in chosen]


def _metric_for(learners: list[Variant]) -> str:
    if any(variant.curve(RETURN).shape[1] > 1 for variant in learners):
        return RETURN
    return _OF_TRAINING if any(variant.curve(_OF_TRAINING).size for variant in learners) else RETURN


def _plot(shown: list[Variant], curves: list[np.ndarray], width: int, rows: int) -> list[Text]:
    """The rows, and a line for the steps."""
    if not (values := [float(value) for curve in curves for value in curve[1]]):
        return [Text("  Nothing of it has been logged."), *(Text() for _ in range(rows))]
    low, high = min(values), max(values)
    if high - low <= 1e-9 * max(abs(low), abs(high)):
        low, high = low - max(abs(low) / 10, 1), high + max(abs(high) / 10, 1)
    marks = {0: high, rows - 1: low} | ({rows // 2: (high + low) / 2} if rows % 2 else {})
    labels = {row: score_text(value, (low, high)) for row, value in marks.items()}
    gutter = max(map(len, labels.values()))
    learners = [variant for variant in shown if variant.learns]
    budgets = [run.total for variant in learners or shown for run in variant.runs]
    end = max(1, *budgets, *(step for curve in curves for step in curve[0, -1:]))
    columns = max(width - gutter - 2, 2)
    canvas, ends = Canvas(columns, rows), {}
    for number in sorted(range(len(shown)), key=lambda number: shown[number].learns):
        steps, heights = curves[number][0] / end, (curves[number][1] - low) / (high - low)
        if steps.size and not shown[number].learns:
            steps, heights = np.array([0, 1]), heights[[-1, -1]]
        points = [*zip(steps * canvas.xmax_inside, heights * canvas.ymax_inside, strict=True)]
        for start, stop in pairwise(points):
            canvas.line(*start, *stop, color=_COLORS[number])
        if points:
            ends[number] = points[-1]
    _add_letters(canvas, ends)
    with redirect_stdout(result_stream()):  # which plotille asks whether to use colour
        drawn = canvas.plot("\n").replace("\u2800", " ").split("\n")
    lines = [
        Text(f"{labels.get(row, ''):>{gutter}} {'┤' if row in labels else '│'}")
        + Text.from_ansi(text)
        for row, text in enumerate(drawn)
    ]
    return [*lines, Text(f"{'':{gutter}} └0{f' {end:,.0f} steps':─>{columns - 1}}")]


def _add_letters(canvas: Canvas, ends: dict[int, tuple[float, float]]) -> None:
    """They tell curves apart where there is no colour. Of those that end alike, none is hidden."""
    taken = set[tuple[int, int]]()
    for number, (x, y) in sorted(ends.items(), reverse=True):
        column, row = round(2 * x * canvas.width) // 2, round(4 * y * canvas.height) // 4
        while (column, row) in taken and column:
            column -= 1
        taken.add((column, row))
        canvas.text(column / canvas.width, y, _LETTERS[number], color=_COLORS[number])


def _legend(shown: list[Variant], curves: list[np.ndarray], width: int) -> list[Text]:
    notes = []
    for variant, curve in zip(shown, curves, strict=True):
        seeds = len(variant.runs)
        some = f"{curve[2, -1]:.0f} of " if curve.size and curve[2, -1] < seeds else ""
        notes.append(f"{some}{seeds} seed{'s' if seeds != 1 else ' '}")
        notes[-1] += f" {score_text(curve[1, -1]) if curve.size else '':>8}"
    labels = [printable(variant.label) for variant in shown]
    beside = max(map(len, notes))
    room = max(min(width - beside - 4, max(Text(label).cell_len for label in labels)), 1)
    return [
        Text.assemble((f"{letter} {fitted(label, room)}", color), f"  {note:>{beside}}")
        for letter, color, label, note in zip(_LETTERS, _COLORS, labels, notes, strict=False)
    ]
