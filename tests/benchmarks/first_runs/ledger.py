"""A benchmark's folder, which several processes may share."""

import hashlib
import json
from contextlib import contextmanager

from filelock import FileLock, Timeout

from tests.benchmarks.first_runs.scoring import anchors_of, evaluation_seeds
from tests.benchmarks.first_runs.tasks import TASKS


class Ledger:
    def __init__(self, folder):
        self.folder = folder.resolve()
        (self.folder / "locks").mkdir(parents=True, exist_ok=True)

    def rows(self, name="results", **having):
        file = self.folder / f"{name}.jsonl"
        with self._lock(name):
            lines = file.read_text().splitlines() if file.exists() else []
        return [row for row in map(json.loads, lines) if having.items() <= row.items()]

    def add(self, row, name="results"):
        with self._lock(name), (self.folder / f"{name}.jsonl").open("a") as file:
            print(json.dumps(row), file=file)

    def anchors(self, env, seed):
        if not self.rows("anchors", env=env, seed=seed):
            task = TASKS[env]
            found = anchors_of(task.make(), evaluation_seeds(seed, task.episodes))
            self.add({"env": env, "seed": seed, **found}, "anchors")
        return self.rows("anchors", env=env, seed=seed)[0]

    @contextmanager
    def claim(self, job):
        """Gives the job's run folder, or None if it is done or another process is doing it."""
        digest = hashlib.sha256(json.dumps(job).encode()).hexdigest()[:8]
        name = f"{job['env']}-{job['contestant'].replace(':', '-')}-{job['seed']}-{digest}"
        try:
            held = self._lock(name).acquire(blocking=False)
        except Timeout:
            yield None
            return
        with held:
            yield None if self.rows(**job) else self.folder / "runs" / name

    def _lock(self, name):
        return FileLock(self.folder / "locks" / name)
