"""A score as people read it, whatever its unit."""

import math
from collections.abc import Iterable

_SIGNIFICANT = 4
_PLAIN_SIZES = (1e-4, 1e7)


def score_text(score: float, like: Iterable[float] = ()) -> str:
    """About four significant digits, or as many decimals as the largest of `like` would get."""
    size = max((abs(each) for each in list(like) or [score] if math.isfinite(each)), default=0)
    if size == 0:
        return f"{score + 0.0:.1f}"
    if not _PLAIN_SIZES[0] <= size < _PLAIN_SIZES[1]:
        return f"{score + 0.0:.{_SIGNIFICANT - 1}e}"
    decimals = max(_SIGNIFICANT - 1 - math.floor(math.log10(size)), 0)
    return f"{round(score, decimals) + 0.0:.{decimals}f}"  # adding 0.0 turns -0.0 into 0.0
