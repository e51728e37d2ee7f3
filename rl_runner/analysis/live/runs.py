"""One run: whether it lives, and how far it is."""

import math
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from rl_runner.analysis.live.series import Series
from rl_runner.analysis.reading import read_settings
from rl_runner.errors import InputError
from rl_runner.storage.folder import RunFolder
from rl_runner.storage.pulse import PULSE_NAME, SECONDS_OF_SILENCE, Beat

RUNNING, DEAD, SILENT = "running", "dead", "dead?"
Stamp = tuple[int, int, int]


def stamp_of(path: str) -> Stamp | None:
    """It changes when the file does. The time of that, in nanoseconds, comes first."""
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_mtime_ns, found.st_size, found.st_ino


def number_in(mapping: Any, key: str) -> float | None:
    value = mapping.get(key) if isinstance(mapping, dict) else None
    return value if isinstance(value, int | float) and math.isfinite(value) else None


class Vitals:
    """Of the process that holds a folder. Clocks differ, so a change that it has seen counts."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.beat: Beat | None = None
        self.silence = 0.0
        self._stamps: list[Stamp | None] | None = None
        self._changed_at = 0.0

    def status(self) -> str:
        stamps = [stamp_of(f"{self.path}/{PULSE_NAME}")]
        if stamps[0] is None:  # older versions have no pulse
            stamps = [stamp_of(f"{self.path}/{name}") for name in ("run.json", "metrics.jsonl")]
        is_first, has_changed = self._stamps is None, stamps != self._stamps
        if has_changed:
            self.beat, self._stamps = Beat.read(self.path), stamps
            written = max((stamp[0] / 1e9 for stamp in stamps if stamp), default=0)
            self._changed_at = time.monotonic() - max(time.time() - written, 0) * is_first
        self.silence = time.monotonic() - self._changed_at
        if (is_first or not has_changed) and self.beat and self.beat.has_ended(self.path):
            return DEAD
        return RUNNING if self.silence < SECONDS_OF_SILENCE else SILENT


class LiveRun:
    """Or a job of a sweep that has not begun, whose `settings` are then those of sweep.json."""

    def __init__(self, path: str, name: str) -> None:
        self.path, self.name = path, name
        self.status, self.reason, self.learns = "not started", "", True
        self.record: dict[str, Any] = {}
        self.settings: dict[str, Any] = {}
        self.vitals = Vitals(path)
        self.stamp: Stamp | None = None
        self.config_stamp: Stamp | None = None
        self._series: dict[str, Series] = {}
        self._up_to_date: set[str] = set()

    def refresh(self) -> None:
        if (stamp := stamp_of(f"{self.path}/run.json")) != self.stamp:
            self.stamp = stamp
            self._up_to_date.clear()
            self._read()
        if not self.record:
            return
        self.status = self.record["status"]
        if self.status == RUNNING:
            self._up_to_date.clear()
            status = self.vitals.status()
            if status != RUNNING and stamp_of(f"{self.path}/run.json") == stamp:  # or it just ended
                self.status = status

    def curve(self, metric: str) -> np.ndarray:
        """metrics.jsonl is read only for what is drawn."""
        if metric not in self._series:
            self._series[metric] = Series(f"{self.path}/metrics.jsonl", metric)
        if metric not in self._up_to_date:
            self._up_to_date.add(metric)
            self._series[metric].update()
        return self._series[metric].curve()

    @property
    def step(self) -> float:
        return number_in(self._news, "global_step") or self.record.get("global_step", 0)

    @property
    def total(self) -> float:
        budget = self.record.get("total_timesteps") or number_in(self.settings, "total_timesteps")
        return number_in(self._news, "total_steps") or budget or 0

    @property
    def progress(self) -> float:
        return 1.0 if self.status == "finished" else min(self.step / max(self.total, 1), 1.0)

    @property
    def speed(self) -> float | None:
        source = self.record["metrics"] if self.status == "finished" else self._news
        return number_in(source, "steps_per_second")

    @property
    def seconds_left(self) -> float | None:
        speed = self.status == RUNNING and self.speed
        return max(self.total - self.step, 0) / speed if speed else None

    @property
    def time_shares(self) -> dict[str, float]:
        shares = self._news.get("time_shares") or self.record.get("time_shares")
        parts = {part: number_in(shares, part) for part in ("env", "learning", "evaluation")}
        return {part: share for part, share in parts.items() if share is not None}

    @property
    def _news(self) -> dict[str, Any]:
        beat = self.record.get("status") == RUNNING and self.vitals.beat
        return beat.news if beat else {}

    def _read(self) -> None:
        """What was read last stays, while a file is half written."""
        folder = RunFolder(Path(self.path))
        try:
            self.record = folder.read_record()
            self.reason = str(self.record.get("reason") or "")
            self.learns = self.record.get("learns") is not False
        except InputError as error:
            if not self.record:
                self.status, self.reason = "unreadable", str(error).replace(f"{self.path}/", "")
        if (stamp := stamp_of(f"{self.path}/config.yaml")) != self.config_stamp:
            with suppress(InputError):
                self.settings, self.config_stamp = read_settings(folder), stamp
