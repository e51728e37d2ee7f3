"""The IQM curve and the performance profiles (Agarwal et al., 2021)."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from rl_runner.analysis.aggregates import Aggregate
from rl_runner.analysis.curves import MOST_CURVES
from rl_runner.analysis.figures.learning_curves import estimated_updates, smoothing
from rl_runner.analysis.figures.panels import (
    Entry,
    Picture,
    Styles,
    axis_name,
    count_from_zero,
    draw_curve,
    draw_panels,
    name_of_x,
    saved,
)
from rl_runner.analysis.statistics import CURVE_RESAMPLES, Curve
from rl_runner.config.report_settings import RETURN

_METHOD = (
    f"Envs weigh equally. A band is a pointwise 95% interval, from {CURVE_RESAMPLES:,} resamples "
    "of the seeds within each env. It is too narrow with few seeds, and one seed gives none."
)


def draw_aggregates(aggregate: Aggregate, styles: Styles) -> list[Picture]:
    ranked = {True: list[str](), False: list[str]()}
    for label, groups in aggregate.complete.items():
        ranked[groups[0].learns].append(label)
    for label in (labels := ranked[True][:MOST_CURVES] + ranked[False][:MOST_CURVES]):
        styles.of(label)
    labels.sort(key=styles.__getitem__)
    has_curves = ranked[True] and aggregate.settings.y == aggregate.settings.score
    drawings = [_draw_iqm_curve] * bool(has_curves) + [_draw_profiles] * bool(labels)
    return [draw(aggregate, labels, styles) for draw in drawings]


def _draw_iqm_curve(aggregate: Aggregate, labels: list[str], styles: Styles) -> Picture:
    settings, curves = aggregate.settings, {label: aggregate.curve(label) for label in labels}
    end = 1.03 * max(1, *(curve.places.max(initial=0) for curve in curves.values()))
    runs = [run for label in labels for group in aggregate.complete[label] for run in group.runs]

    def draw(axes: Axes, _: str) -> tuple[list[Entry], list[str]]:
        entries = []
        for label, curve in curves.items():
            if not (learns := aggregate.complete[label][0].learns):
                curve = _with_values(curve, np.array([0, end]), lambda own: own.repeat(2))
            line = draw_curve(axes, curve, styles.of(label, learns), len(curve.places) == 1)
            entries += _entries(aggregate, label, line)
            if not len(curve.places):
                entries.append(Entry(line, label, remark="nothing in common"))
        axes.set(
            xlabel=name_of_x(settings.x, runs), ylabel=f"IQM of normalised {_score(aggregate)}"
        )
        if aggregate.spans:
            axes.set_xlabel(f"{axes.get_xlabel()}, as a share of each env's longest run")
            axes.set_xlim(0, end)
            axes.xaxis.set_major_formatter(PercentFormatter(1))
        else:
            count_from_zero(axes, end)
        facts = [smoothing(settings), estimated_updates(runs), aggregate.curve_scale.meaning]
        return entries, _facts(aggregate, curves) + facts

    caption = (
        "The interquartile mean (IQM) of all finished runs, where all of a variant's have been "
        f"measured. {aggregate.curve_scale.account} {_METHOD}"
        + " The tables go by last evaluations alone. With report.reference, both have one scale."
        * (aggregate.curve_scale.ranges != aggregate.scale.ranges)
    )
    place = f"share_of_{settings.x}" if aggregate.spans else settings.x
    picture = saved(draw_panels([_title(aggregate)], draw), "iqm_curve", caption)
    return picture._replace(numbers=_numbers(curves, place, "iqm"))


def _draw_profiles(aggregate: Aggregate, labels: list[str], styles: Styles) -> Picture:
    curves = {label: aggregate.profile(label) for label in labels}
    learners = [label for label in labels if aggregate.complete[label][0].learns]
    scores = np.concatenate([[0, 1], *(curves[label].places for label in learners or labels)])
    # A controller far from the others would leave them no room.
    everyone = np.concatenate([scores, *(curve.places for curve in curves.values())])
    scores = everyone[abs(everyone - everyone.clip(min(scores), max(scores))) <= np.ptp(scores) / 2]
    left, right = scores.min() - 0.03 * np.ptp(scores), scores.max() + 0.03 * np.ptp(scores)

    def draw(axes: Axes, _: str) -> tuple[list[Entry], list[str]]:
        entries = []
        for label, curve in curves.items():
            places = np.r_[min(left, curve.places[0]), curve.places, max(right, curve.places[-1])]
            whole = _with_values(curve, places, lambda own: np.r_[1, own, 0])
            style = styles.of(label, label in learners)
            entries += _entries(aggregate, label, draw_curve(axes, whole, style, steps=True))
        tau = "\N{GREEK SMALL LETTER TAU}"
        axes.set(xlabel=f"Normalised {_score(aggregate)} {tau}", xlim=(left, right))
        axes.set(ylabel=f"Share of runs above {tau}", ylim=(-0.03, 1.03))
        return entries, [*_facts(aggregate, curves), aggregate.scale.meaning]

    caption = (
        "Performance profiles: the share of finished runs whose last evaluation is above each "
        f"score. {aggregate.scale.account} {_METHOD}"
    )
    picture = saved(draw_panels([_title(aggregate)], draw), "profiles", caption)
    return picture._replace(numbers=_numbers(curves, "score", "share_above"))


def _with_values(
    curve: Curve, places: np.ndarray, changed: Callable[[np.ndarray], np.ndarray]
) -> Curve:
    return Curve(places, *(changed(own) for own in curve[1:] if own is not None))


def _entries(aggregate: Aggregate, label: str, line: Any) -> list[Entry]:
    groups = aggregate.complete[label]
    stops = sum(group.stopped_early for group in groups)
    return [Entry(line, label, len(g.runs), f"{stops} stopped early" * bool(stops)) for g in groups]


def _title(aggregate: Aggregate) -> str:
    return f"Across {len(aggregate.envs)} envs" if len(aggregate.envs) > 1 else aggregate.envs[0]


def _score(aggregate: Aggregate) -> str:
    metric = aggregate.settings.score
    return "return" if metric == RETURN else axis_name(metric).removeprefix("Evaluation ")


def _facts(aggregate: Aggregate, curves: dict[str, Curve]) -> list[str]:
    complete = len(aggregate.complete)
    return [
        "95% stratified bootstrap intervals." * any(c.low is not None for c in curves.values()),
        f"Best {len(curves)} of {complete} variants." * (len(curves) < complete),
        "Unfinished runs are left out." * aggregate.has_unfinished,
        "Variants that lack an env are left out." * (complete < len(aggregate.variants)),
    ]


def _numbers(curves: dict[str, Curve], place: str, value: str) -> list[list[Any]]:
    rows: list[list[Any]] = [["variant", place, value, f"{value}_ci_low", f"{value}_ci_high"]]
    for label, curve in curves.items():
        columns = [[None] * len(curve.places) if own is None else own.tolist() for own in curve]
        rows += [[label, *numbers] for numbers in zip(*columns, strict=True)]
    return rows
