"""A sweep: its jobs are checked and placed in a folder, and then run."""

import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rl_runner.config.hidden_settings import handed_on
from rl_runner.errors import InputError
from rl_runner.experiment.staleness import require_same_runs
from rl_runner.storage.folder import RunFolder
from rl_runner.storage.manifest import Manifest, read_manifest
from rl_runner.storage.paths import make_folder, make_unique_folder
from rl_runner.storage.pulse import new_token
from rl_runner.storage.study_file import STUDY_NAME
from rl_runner.sweeps.channel import Channel, Work
from rl_runner.sweeps.driver import Order
from rl_runner.sweeps.driver_process import DriverProcess
from rl_runner.sweeps.following import Observer, Outcome, follow
from rl_runner.sweeps.job import Job
from rl_runner.sweeps.launcher import Launcher, Needs, Task
from rl_runner.sweeps.roster import Roster, placed_jobs, resumed_jobs
from rl_runner.system.credentials import command_without_secrets


@dataclass(frozen=True)
class Sweep:
    folder: Path
    roster: Roster
    launcher: Launcher

    @classmethod
    def of_jobs(
        cls,
        jobs: list[Job],
        folder: Path | None,
        launcher: Launcher,
        progress: Callable[[int, int], None] | None = None,
    ) -> "Sweep":
        """`folder` may hold some of them already. Without one, it is a new one in `output_dir`."""
        manifest = Manifest() if folder is None else _manifest_to_add_to(folder, launcher)
        placed = placed_jobs(jobs, folder, manifest)
        if folder is not None:
            _require_same_code(folder, [*manifest.jobs, *(job.name for job in placed)])
        roster = _checked(placed, manifest, launcher, progress)
        if folder is None:
            folder = make_unique_folder(jobs[0].config.output_dir, "sweep")
            roster.pending = [job.within(folder) for job in roster.pending]
        return cls(make_folder(folder, "run_dir"), roster, launcher)

    @classmethod
    def resumed(
        cls, folder: Path, changes: dict[str, Any], seeds: list[Any], launcher: Launcher
    ) -> "Sweep":
        """The folder's jobs under `changes`, and each of its variants on `seeds` too."""
        manifest = read_manifest(folder) or Manifest()
        jobs = resumed_jobs(folder, manifest, changes, seeds)
        _require_same_code(folder, [job.name for job in jobs])
        roster = _checked(jobs, manifest, launcher)
        return cls(make_folder(folder, "run_dir"), roster, launcher)

    @property
    def size(self) -> int:
        """How many jobs it has to run."""
        return len(self.roster.pending) if self.launcher.trials is None else self.launcher.trials

    def run(self, driver: DriverProcess, observe: Callable[["Sweep"], Observer]) -> Outcome:
        """`observe` is called once the folder is ours."""
        roster = self.roster
        with RunFolder(self.folder).lock():
            if self.launcher.trials is None:
                roster.manifest.launcher = self.launcher.record
                roster.manifest.write(self.folder)
            observer = observe(self)
            if not roster.pending:
                driver.kill()
                return Outcome()
            needs = Needs.of(roster.plans.values(), [job.config for job in roster.pending])
            return launch_all(roster.pending, self.folder, self.launcher, needs, driver, observer)


def launch_all(
    work: Sequence[Work],
    folder: Path,
    launcher: Launcher,
    needs: Needs,
    driver: DriverProcess,
    observer: Observer,
) -> Outcome:
    """Call it with the folder's lock."""
    channel = Channel(folder, new_token(), launcher.requeues)
    channel.clear()
    channel.submit(work if launcher.trials is None else [])
    launcher = launcher.fitted_to(folder, needs)
    task = Task(channel, command_without_secrets(sys.orig_argv))
    return follow(driver, Order(launcher, task, len(work), os.getpid(), handed_on()), observer)


def _checked(
    jobs: list[Job],
    manifest: Manifest,
    launcher: Launcher,
    progress: Callable[[int, int], None] | None = None,
) -> Roster:
    roster = Roster(manifest)
    for number, job in enumerate(jobs):
        if progress is not None:
            progress(number, len(jobs))
        roster.admit(job, runs_here=not launcher.is_on_cluster)
    if not (roster.pending or roster.finished):
        raise InputError("\n".join(["No job of this sweep can run.", *list(roster.skipped)[:4]]))
    return roster


def _require_same_code(folder: Path, names: list[str]) -> None:
    require_same_runs(
        folder,
        [folder / name for name in names],
        "Choose another run_dir, or delete those jobs' folders to run them again, or undo the "
        "change: each job's code/ has the files that it ran. A stopped or failed job can be "
        "resumed alone, with its own folder as run_dir.",
    )


def _manifest_to_add_to(folder: Path, launcher: Launcher) -> Manifest:
    if RunFolder(folder).holds_files_of_a_run():
        raise InputError(f"{folder} holds a single run, not a sweep. Choose another run_dir.")
    if (folder / STUDY_NAME).exists():
        raise InputError(f"{folder} holds a study of mode=tune. Choose another run_dir.")
    if launcher.trials is not None and any(folder.glob("*/run.json")):
        raise InputError(f"{folder} holds runs, and a tuner cannot go on. Choose another run_dir.")
    return read_manifest(folder) or Manifest()
