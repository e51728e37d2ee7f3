"""Estimates over seeds, with 95% intervals (Agarwal et al., 2021, for all but the t interval)."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

RESAMPLES = 50_000
PAIR_RESAMPLES = CURVE_RESAMPLES = 2_000
_MOST_DRAWS_AT_ONCE = 2_000_000

Scores = Sequence[float] | np.ndarray


class Estimate(NamedTuple):
    """One seed gives no interval."""

    value: float
    low: float | None = None
    high: float | None = None


class Curve(NamedTuple):
    """An estimate at each of several places. One seed gives no band."""

    places: np.ndarray
    values: np.ndarray
    low: np.ndarray | None = None
    high: np.ndarray | None = None


def mean_with_interval(scores: Scores) -> Estimate:
    mean = float(np.mean(scores))
    if len(scores) < 2:
        return Estimate(mean)
    margin = float(t_margin(np.asarray(scores, float)))
    return Estimate(mean, mean - margin, mean + margin)


def t_margin(scores: np.ndarray) -> np.ndarray:
    """Half of Student's interval for the mean over the first axis."""
    count = len(scores)
    return stdtrit(count - 1, 0.975) * scores.std(axis=0, ddof=1) / np.sqrt(count)


def interquartile_mean(scores: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Over the last axis, without the lowest and the highest quarter, each rounded down.

    With `weights`, those are shares of the weight, and a score on the edge counts in part.
    """
    count = scores.shape[-1]
    if weights is None or len(set(weights)) == 1:
        return np.sort(scores)[..., count // 4 : count - count // 4].mean(axis=-1)
    order, cut = scores.argsort(), count // 4 / count
    ends = np.clip((weights / weights.sum())[order].cumsum(axis=-1), cut, 1 - cut)
    shares = np.diff(ends, prepend=cut) / (1 - 2 * cut)
    return (np.take_along_axis(scores, order, -1) * shares).sum(axis=-1)


def iqm_across(*tasks: Scores) -> float:
    """The IQM of all scores, with each task weighing the same whatever its number of runs."""
    return float(interquartile_mean(np.concatenate(tasks), _weights_of(tasks)))


def iqm_with_interval(*tasks: Scores) -> Estimate:
    """The bootstrap draws runs anew within each task."""
    samples = [np.sort(np.asarray(task, float)) for task in tasks]  # so that order cannot matter
    value, weights = iqm_across(*samples), _weights_of(samples)
    if min(map(len, samples)) < 2:
        return Estimate(value)
    generator, batch = np.random.default_rng(0), max(_MOST_DRAWS_AT_ONCE // len(weights), 1)
    estimates = []
    for start in range(0, RESAMPLES, batch):
        count = min(batch, RESAMPLES - start)
        drawn = [generator.choice(sample, (count, len(sample))) for sample in samples]
        estimates.append(interquartile_mean(np.concatenate(drawn, axis=1), weights))
    return Estimate(value, *np.percentile(np.concatenate(estimates), [2.5, 97.5]).tolist())


def iqm_curve(places: np.ndarray, tasks: Sequence[np.ndarray]) -> Curve:
    """Each task is [runs, places]. The bootstrap draws whole runs anew within each task."""
    scores, weights = np.concatenate(tasks).T, _weights_of(tasks)
    values = interquartile_mean(scores, weights)
    if min(map(len, tasks)) < 2:
        return Curve(places, values)
    generator = np.random.default_rng(0)
    starts = np.cumsum([0, *map(len, tasks)])
    drawn = np.hstack(
        [generator.integers(a, b, (CURVE_RESAMPLES, b - a)) for a, b in pairwise(starts)]
    )
    estimates = [interquartile_mean(at_place[drawn], weights) for at_place in scores]
    return Curve(places, values, *np.percentile(estimates, [2.5, 97.5], axis=1))


def performance_profile(tasks: Sequence[Scores]) -> Curve:
    """The share of runs above a score, averaged over tasks, at each score where it falls."""
    generator, thresholds = np.random.default_rng(0), np.unique(np.concatenate(tasks))
    above = [np.greater.outer(np.sort(task), thresholds) for task in tasks]
    shares = np.mean([each.mean(axis=0) for each in above], axis=0)
    if min(map(len, tasks)) < 2:
        return Curve(thresholds, shares)
    resampled = sum(_drawn_shares(generator, len(each), CURVE_RESAMPLES) @ each for each in above)
    return Curve(thresholds, shares, *np.percentile(resampled, [2.5, 97.5], axis=0) / len(tasks))


def _drawn_shares(generator: np.random.Generator, runs: int, resamples: int) -> np.ndarray:
    """How much of each resample each run makes up, [resamples, runs]."""
    return generator.multinomial(runs, np.full(runs, 1 / runs), resamples) / runs


def _weights_of(tasks: Sequence[Scores]) -> np.ndarray:
    return np.concatenate([np.full(len(task), 1 / len(task)) for task in tasks])


def probability_of_improvement(first: Sequence[Scores], second: Sequence[Scores]) -> Estimate:
    """The share of pairs of runs that `first` wins, ties counting half, averaged over tasks."""
    generator = np.random.default_rng(0)
    values, resampled = [], []
    for ours, theirs in zip(first, second, strict=True):
        wins = (np.sign(np.subtract.outer(np.sort(ours), np.sort(theirs))) + 1) / 2
        rows, columns = (_drawn_shares(generator, count, PAIR_RESAMPLES) for count in wins.shape)
        values.append(wins.mean())
        resampled.append((rows @ wins * columns).sum(axis=1))
    if min(map(len, [*first, *second])) < 2:
        return Estimate(float(np.mean(values)))
    low, high = np.percentile(np.mean(resampled, axis=0), [2.5, 97.5]).tolist()
    # Where every pair comes out alike, so does every resample, however few the seeds.
    return Estimate(float(np.mean(values)), *(() if high - low < 1e-9 else (low, high)))
