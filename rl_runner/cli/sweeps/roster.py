"""Which jobs a sweep's folder holds, and which of them still have to run. It writes nothing."""

from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from rl_runner.cli.sweeps.expansion import distinguished
from rl_runner.cli.sweeps.job import Job
from rl_runner.config import TrainConfig, differences, flatten, merge
from rl_runner.errors import InputError
from rl_runner.launch import finished_result
from rl_runner.planning import Plan, UnfitPairError, make_plan, with_defaults
from rl_runner.resuming import allowed_changes, config_to_repeat, config_to_resume
from rl_runner.runs.folder import RunFolder
from rl_runner.runs.manifest import Manifest
from rl_runner.runtime.callbacks import TrainResult


@dataclass
class Roster:
    manifest: Manifest
    pending: list[Job] = field(default_factory=list)
    finished: list[TrainResult] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)
    """For each pair that cannot fit, why, and how many jobs that leaves out."""
    plans: dict[str, Plan] = field(default_factory=dict)
    """One for each variant among the pending jobs."""

    def admit(self, job: Job, runs_here: bool) -> None:
        """Check a job in full. Seeds of one variant share the work."""
        if (result := finished_result(job.config)) is not None:
            self.finished.append(result)
        else:
            variant = _variant_of(job.config)
            try:
                if variant not in self.plans:
                    self.plans[variant] = make_plan(job.config, runs_here)
            except UnfitPairError as error:
                self.skipped[str(error)] += 1
                return
            self.pending.append(job)
        self.manifest.jobs[job.name] = {"config": job.config.to_keys(), "preset": job.preset}


def placed_jobs(jobs: list[Job], folder: Path | None, manifest: Manifest) -> list[Job]:
    """The command's jobs under the names that they have, or will have, in `folder`."""
    known = {_identity(TrainConfig.from_keys(e["config"])): n for n, e in manifest.jobs.items()}
    distinct = {_identity(job.config): job for job in jobs}  # seed=1,1 is one job
    counts = Counter(job.name.lower() for job in distinct.values())
    placed = []
    for identity, job in distinct.items():
        name = distinguished(job.name, job.config) if counts[job.name.lower()] > 1 else job.name
        job = replace(job, name=known.get(identity, name))
        if folder is not None:
            if identity not in known and job.name in manifest.jobs and not _has_begun(folder, job):
                _refuse_difference(job, manifest.jobs[job.name]["config"])
            config_to_repeat(job.within(folder).config)
            job = job.within(folder)
        placed.append(job)
    return placed


def resumed_jobs(
    folder: Path, manifest: Manifest, overrides: dict[str, Any], seeds: list[Any]
) -> list[Job]:
    """The folder's jobs with `overrides`, and each variant's job for every one of `seeds`."""
    jobs = {}
    for name, entry in manifest.jobs.items():
        listed = TrainConfig.from_keys(entry["config"])
        job = Job(name, listed, entry["preset"]).within(folder)
        if _has_begun(folder, job):
            config = config_to_resume(RunFolder(folder / name), overrides)
        else:
            config = with_defaults(TrainConfig.from_keys(merge(listed.to_keys(), overrides)))
            allowed_changes(listed, config)
        jobs[name] = replace(job, config=config, is_resumed=True).within(folder)
    for job in list(jobs.values()):
        for seed in seeds:
            config = replace(job.config, seed=seed)
            name = f"{job.name.rpartition('-seed')[0]}-seed{config.seed}"
            jobs.setdefault(name, Job(name, config, job.preset).within(folder))
    return list(jobs.values())


def _has_begun(folder: Path, job: Job) -> bool:
    return RunFolder(folder / job.name).holds_files_of_a_run()


def _refuse_difference(job: Job, listed: dict[str, Any]) -> None:
    changes = [f"{key}: {text}" for key, text in differences(listed, job.config.to_keys()).items()]
    raise InputError(
        f"This sweep's folder lists {job.name} with another config ({'; '.join(changes[:5])}). "
        "Choose another run_dir."
    )


def _identity(config: TrainConfig) -> str:
    return f"{config.seed} {_variant_of(config)}"


def _variant_of(config: TrainConfig) -> str:
    keys = flatten(config.to_keys())
    return repr(sorted((key, repr(value)) for key, value in keys.items() if key != "seed"))
