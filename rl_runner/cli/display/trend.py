"""A run's returns so far, as a few characters beside its bar."""

import sys
from statistics import fmean

_LEVELS, _PLAIN_LEVELS = "▁▂▃▄▅▆▇█", "_.-~^"
_WIDTH = 12
_MOST_POINTS = 8 * _WIDTH


class Trend:
    def __init__(self) -> None:
        self.points: list[tuple[int, float]] = []
        self.gap = 1

    def add(self, step: int, recent_return: float | None) -> None:
        """The points are kept evenly apart in steps, however long the run becomes."""
        if recent_return is not None and (not self.points or step >= self.points[-1][0] + self.gap):
            self.points.append((step, recent_return))
        if len(self.points) > _MOST_POINTS:
            self.points = self.points[::2]
            self.gap = max((step - self.points[0][0]) // len(self.points), 1)

    def line(self) -> str:
        count, width = len(self.points), min(len(self.points), _WIDTH)
        if count < 2:
            return ""
        parts = (self.points[n * count // width : (n + 1) * count // width] for n in range(width))
        means = [fmean(value for _, value in part) for part in parts]
        encoding = getattr(sys.__stderr__, "encoding", "")  # a live display replaces sys.stderr
        levels = _LEVELS if "utf" in encoding.lower() else _PLAIN_LEVELS
        low, span = min(means), max(means) - min(means)
        if not 1e-9 * abs(low) < span < float("inf"):
            return levels[len(levels) // 2] * width
        return "".join(levels[round((mean - low) / span * (len(levels) - 1))] for mean in means)
