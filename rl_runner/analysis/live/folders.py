"""All runs in or under a folder, the sweeps that they belong to, and the time that is left."""

import os
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from statistics import fmean

from rl_runner.analysis.live.runs import RUNNING, LiveRun, Stamp, Vitals, stamp_of
from rl_runner.config.keys import flatten
from rl_runner.errors import InputError
from rl_runner.storage.manifest import MANIFEST_NAME, read_manifest
from rl_runner.storage.pulse import PULSE_NAME, stop_file
from rl_runner.storage.study_file import STUDY_NAME

WAITING = "waiting"


class LiveSweep:
    """Or a study, which lists no jobs."""

    def __init__(self, path: str) -> None:
        self.path, self.vitals, self.status, self.is_a_study = path, Vitals(path), "", False
        self.jobs: dict[str, dict[str, object]] = {}
        self.controllers = set[str]()
        self._stamp: Stamp | None = None
        self._files: Collection[str] = ()

    def refresh(self, files: Collection[str]) -> None:
        self._files, self.is_a_study = files, STUDY_NAME in files
        self.status = self.vitals.status() if PULSE_NAME in files else ""
        if (stamp := stamp_of(f"{self.path}/{MANIFEST_NAME}")) != self._stamp:
            self._stamp = stamp
            with suppress(InputError):
                jobs = manifest.jobs if (manifest := read_manifest(Path(self.path))) else {}
                self.jobs = {name: flatten(job["config"]) for name, job in jobs.items()}
                self.controllers = {n for n, job in jobs.items() if job.get("learns") is False}

    def will_run(self, name: str, run: LiveRun) -> bool:
        """sweep.json is written at each launch, so a run.json that is older has yet to be."""
        beat = self.vitals.beat
        if self.status != RUNNING or beat is None or run.status in (RUNNING, "finished"):
            return False
        was_stopped = f"{stop_file(Path(), beat.token)}-{name}" in self._files
        return not was_stopped and (run.stamp or (0,)) < (self._stamp or (0,))


class LiveFolder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.runs: dict[str, LiveRun] = {}
        self.sweeps: dict[str, LiveSweep] = {}

    def refresh(self) -> None:
        runs, sweeps = self.runs, self.sweeps
        self.runs, self.sweeps = {}, {}
        for path, files in self._walk().items():
            if files is None:
                self.runs[path] = runs.get(path) or LiveRun(path, self._name(path))
                self.runs[path].refresh()
            elif not files.isdisjoint((MANIFEST_NAME, STUDY_NAME, PULSE_NAME)):
                self.sweeps[path] = sweeps.get(path) or LiveSweep(path)
                self.sweeps[path].refresh(files)
        for sweep in self.sweeps.values():
            for name, settings in sweep.jobs.items():
                if (run := self.runs.get(path := os.path.join(sweep.path, name))) is None:
                    run = self.runs[path] = LiveRun(path, self._name(path))
                    run.settings, run.learns = settings, name not in sweep.controllers
                if sweep.will_run(name, run):
                    run.status = WAITING

    def time_left(self) -> tuple[float, bool] | None:
        """Seconds, and whether that counts all the work. Waiting jobs go at their kind's speed."""
        speeds, by_sweep = defaultdict[object, list[float]](list), defaultdict(list)
        for run in self.runs.values():
            if not run.learns:
                speeds[_kind(run)].append(float("inf"))
            elif run.status in (RUNNING, "finished") and (speed := run.speed):
                speeds[_kind(run)].append(speed)
            if run.status in (RUNNING, WAITING):
                by_sweep[os.path.dirname(run.path)].append(run)
        typical = {kind: fmean(own) for kind, own in speeds.items()}
        longest = 0.0
        is_whole = not any(s.is_a_study and s.status == RUNNING for s in self.sweeps.values())
        for runs in by_sweep.values():
            known = [run for run in runs if run.seconds_left or _kind(run) in typical]
            lefts = [r.seconds_left or (r.total - r.step) / typical[_kind(r)] for r in known]
            at_once = max(sum(run.status == RUNNING for run in runs), 1)
            longest = max(longest, *lefts, sum(lefts) / at_once)
            is_whole &= len(known) == len(runs)
        return (longest, is_whole) if longest else None

    def _walk(self) -> dict[str, set[str] | None]:
        """Each folder's names, or None for a run, whose folder is not listed at all."""
        found: dict[str, set[str] | None] = {}
        pending, visited = [str(self.root)], set()
        while pending:
            with suppress(OSError):  # it may be moved or deleted at any moment
                facts = os.stat(path := pending.pop())
                if (facts.st_dev, facts.st_ino or path) in visited:  # by a link
                    continue
                visited.add((facts.st_dev, facts.st_ino or path))
                if os.path.exists(f"{path}/run.json"):
                    found[path] = None
                    continue
                with os.scandir(path) as listing:
                    entries = sorted(listing, key=lambda entry: entry.name, reverse=True)
                found[path] = {entry.name for entry in entries}
                pending += [e.path for e in entries if not e.name.startswith(".") and e.is_dir()]
        return found

    def _name(self, path: str) -> str:
        return path[len(str(self.root)) :].lstrip(os.sep) or self.root.name


def _kind(run: LiveRun) -> tuple[str, str]:
    return str(run.settings.get("algo.name")), str(run.settings.get("env.id"))
