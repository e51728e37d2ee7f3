"""A study's search: how its score rose, and which settings mattered."""

import csv
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from rl_runner.analysis.figures.panels import COLOURS, Picture, saved, styled_figure
from rl_runner.analysis.letters import drawable
from rl_runner.analysis.tables import Table
from rl_runner.errors import InputError
from rl_runner.storage.study_file import TRIAL_COLUMNS, TRIALS_NAME

_MOST_BINS = 4

Trials = list[dict[str, str]]


def describe_search(folder: Path, untuned: dict[str, str]) -> tuple[Table, Picture]:
    with (folder / TRIALS_NAME).open(encoding="utf-8-sig", newline="") as file:
        trials = [row for row in csv.DictReader(file) if row.get("rank")]
    if not trials:
        raise InputError(
            f"{folder / TRIALS_NAME} is not as the study wrote it. mode=resume writes it again."
        )
    ranks = np.array([float(row["rank"]) for row in trials])
    keys = [key for key in trials[0] if key not in TRIAL_COLUMNS]
    shares = {key: explained_share([row[key] for row in trials], ranks) for key in keys}
    keys.sort(key=lambda key: -shares[key])
    best = trials[int(ranks.argmin())]
    records: list[Any] = [[key, untuned.get(key, ""), best[key], shares[key]] for key in keys]
    rows = [[key, _short(old), _short(new), f"{share:.2f}"] for key, old, new, share in records]
    note = (
        f"The winner is trial {best['trial']} of {len(trials)}. A setting's importance is the "
        "share of the differences in the trials' ranks that it explains alone, less what chance "
        "would. It is rough with few trials."
    )
    header = ["setting", "untuned", "tuned", "importance"]
    table = Table("importance", "The search", note, header, rows, 3, header, records)
    return table, _draw(trials, {key: shares[key] for key in keys})


def explained_share(values: list[str], ranks: np.ndarray) -> float:
    """Kelley's epsilon squared over the values, or over their quartiles if they are many."""
    _, bins = np.unique(values, return_inverse=True)
    if bins.max() >= 2 * _MOST_BINS:
        try:
            bins = np.argsort(np.argsort(np.array(values, float))) * _MOST_BINS // len(values)
        except ValueError:
            return 0.0
    parts = [ranks[bins == each] for each in np.unique(bins)]
    if len(parts) == len(ranks) or not ranks.var():
        return 0.0
    within = sum(part.var() * len(part) for part in parts) / (len(ranks) - len(parts))
    return max(1 - within / ranks.var(ddof=1), 0.0)


def _short(text: object) -> str:
    try:
        return f"{float(str(text)):.3g}" if "." in str(text) else str(text)
    except ValueError:
        return str(text)


def _draw(trials: Trials, shares: dict[str, float]) -> Picture:
    numbers = {
        s: [int(r["trial"]) for r in trials if r["status"] == s]
        for s in ("finished", "pruned", "failed")
    }
    scores = [float(row["score"]) for row in trials if row["status"] == "finished"]
    with styled_figure() as figure:
        figure.set_size_inches(7.2, max(3.0, 0.9 + 0.2 * len(shares)))
        progress, importance = figure.subplots(1, 2, width_ratios=[3, 2])
        ends, highest = (
            [*numbers["finished"], int(trials[-1]["trial"])],
            np.maximum.accumulate(scores),
        )
        progress.step(
            ends, [*highest, highest[-1]], where="post", color=COLOURS[1], label="best so far"
        )
        progress.plot(
            numbers["finished"], scores, "o", markersize=4, color=COLOURS[0], label="finished"
        )
        for status, marker in (("pruned", "|"), ("failed", "x")):
            if own := numbers[status]:
                at_the_foot = {"transform": progress.get_xaxis_transform(), "color": "0.45"}
                progress.plot(
                    own, [0.03] * len(own), marker, markersize=5, label=status, **at_the_foot
                )
        progress.margins(y=0.15)
        progress.set(xlabel="Trial", ylabel="Mean return on the tuning seeds")
        progress.xaxis.set_major_locator(MaxNLocator(integer=True))
        progress.legend(ncols=4, loc="lower center", bbox_to_anchor=(0.5, 1), columnspacing=1)
        importance.barh(range(len(shares)), list(shares.values()), color=COLOURS[0], height=0.6)
        importance.set_yticks(
            range(len(shares)), [drawable(key.removeprefix("algo.")[:30]) for key in shares]
        )
        importance.set(xlabel="Importance", xlim=(0, None), ylim=(len(shares) - 0.5, -0.5))
        importance.grid(False, axis="y")
        caption = "The search. Its best score was chosen for being high, so trust the fresh seeds."
        return saved(figure, "search", caption)
