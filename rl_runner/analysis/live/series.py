"""One metric of a metrics.jsonl that is still growing."""

import json
import math
from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np

_BYTES_AT_ONCE = 2**22
_BYTES_TO_RECOGNISE = 128
_MOST_ROWS_AT_ONCE = 400
_MOST_POINTS = 2000
_POINTS_WHEN_AVERAGED = 60


class Series:
    def __init__(self, path: str, metric: str) -> None:
        self.path, self.metric, self._key = path, metric, json.dumps(metric).encode() + b":"
        self._curve: np.ndarray | None = None
        self._forget()

    def update(self) -> None:
        with suppress(OSError), open(self.path, "rb", buffering=0) as file:
            file.seek(self._offset - len(self._last_bytes))
            if file.read(len(self._last_bytes)) != self._last_bytes:  # a resume took rows back
                self._forget()
            while lines := self._whole_lines(file):
                self._take(lines)

    def curve(self) -> np.ndarray:
        """Steps and values, [2, points]. Many, as of episodes, are averaged into fewer."""
        if self._curve is None:
            self._curve = _averaged(self._points, _POINTS_WHEN_AVERAGED)
            if self._points and self.metric.startswith("eval_"):  # the last one is the run's score
                self._curve[:, -1] = self._latest
        return self._curve

    def _forget(self) -> None:
        self._points: list[Any] = []
        self._offset, self._last_bytes, self._latest = 0, b"", (0.0, 0.0)
        self._curve = None

    def _whole_lines(self, file: BinaryIO) -> bytes:
        file.seek(self._offset)
        read = file.read(_BYTES_AT_ONCE)
        if lines := read[: read.rfind(b"\n") + 1]:
            self._offset, self._last_bytes = self._offset + len(lines), lines[-_BYTES_TO_RECOGNISE:]
        return lines

    def _take(self, lines: bytes) -> None:
        """Of a flood of episodes it takes an even sample, which draws the same."""
        is_a_flood = lines.count(self._key) > _MOST_ROWS_AT_ONCE
        stride, place = len(lines) // _MOST_ROWS_AT_ONCE * is_a_flood, 0
        last = lines.rfind(self._key)
        while (found := lines.find(self._key, place)) >= 0:
            start, end = lines.rfind(b"\n", 0, found) + 1, lines.find(b"\n", found)
            place = max(min(end + stride, last), end)
            with suppress(KeyError, TypeError, ValueError, OverflowError):
                row = json.loads(lines[start:end])
                point = float(row["global_step"]), float(row[self.metric])
                if math.isfinite(sum(point)):
                    self._points.append(point)
                    self._curve, self._latest = None, point
        if len(self._points) > _MOST_POINTS:
            self._points = _averaged(self._points, _MOST_POINTS // 2).T.tolist()


def _averaged(points: list[Any], most: int) -> np.ndarray:
    steps, values = np.array(sorted(points), float).reshape(-1, 2).T
    if len(steps) <= most:
        return np.array([steps, values])
    bins = ((steps - steps[0]) / (steps[-1] - steps[0] + 1) * most).astype(int)
    counts = np.bincount(bins)
    sums = np.array([np.bincount(bins, steps), np.bincount(bins, values)])
    return sums[:, counts > 0] / counts[counts > 0]
