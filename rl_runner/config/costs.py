"""Limits on an episode's sum of a number in `info`, and how an evaluation stands to them."""

import math
from collections.abc import Mapping

Limits = Mapping[str, float]
"""By the key in `info`."""


def cost_in(metrics: Mapping[str, float], key: str) -> float:
    """The mean over an evaluation's episodes. NaN if it was not measured."""
    return metrics.get(f"eval_info_{key}_sum_mean", math.nan)


def excess(metrics: Mapping[str, float], limits: Limits) -> float:
    """0 if all are kept. Each counts as a share of its limit, unless that is 0."""
    pairs = [(cost_in(metrics, key), limit) for key, limit in limits.items()]
    return sum((cost - limit) / (abs(limit) or 1) for cost, limit in pairs if cost > limit)
