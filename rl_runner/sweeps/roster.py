"""Which jobs a sweep's folder holds, and which of them still have to run. It writes nothing."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from rl_runner.config.keys import differences, flatten
from rl_runner.config.train_config import TrainConfig
from rl_runner.errors import InputError
from rl_runner.experiment.launch import stored_result
from rl_runner.experiment.planning import Plan, UnfitPairError, make_plan, with_defaults
from rl_runner.experiment.resuming import allowed_changes, config_to_repeat, config_to_resume
from rl_runner.experiment.sources import Survey
from rl_runner.experiment.working_defaults import advice_on_defaults
from rl_runner.storage.folder import RunFolder
from rl_runner.storage.manifest import Manifest
from rl_runner.sweeps.job import Job
from rl_runner.sweeps.naming import distinguished
from rl_runner.training.callbacks import TrainResult


@dataclass
class Roster:
    manifest: Manifest
    pending: list[Job] = field(default_factory=list)
    finished: list[TrainResult] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)
    """For each pair that cannot fit, why, and how many jobs that leaves out."""
    plans: dict[str, Plan] = field(default_factory=dict)
    """One for each variant among the pending jobs."""
    code: dict[str, dict[str, str]] = field(default_factory=dict)
    """For each of those, the digests of the user's modules."""

    @property
    def controllers(self) -> set[str]:
        """The names of the pending jobs that learn nothing."""
        return {job.name for job in self.pending if "learns" in self.manifest.jobs[job.name]}

    def admit(self, job: Job, runs_here: bool) -> None:
        """Check a job in full. Seeds of one variant share the work."""
        if (result := stored_result(job.config)) is not None:
            self.finished.append(result)
        else:
            variant = _variant_of(job.config)
            try:
                if variant not in self.plans:
                    self.plans[variant] = quick_plan(job.config, runs_here)
                    self.code[variant] = Survey(job.config).code_in_use()
                    if runs_here:  # this checks a user's networks, and takes no room on a GPU
                        self.plans[variant].build_algorithm("cpu")
            except UnfitPairError as error:
                self.skipped[str(error)] += 1
                return
            self.pending.append(replace(job, code=self.code[variant]))
        listed = job.listed or job.config
        self.manifest.jobs[job.name] = {"config": listed.to_keys(), "preset": listed.origin.preset}
        if result is None and not self.plans[variant].spec.algorithm.learns:
            self.manifest.jobs[job.name]["learns"] = False  # so it takes next to no time


def quick_plan(config: TrainConfig, runs_here: bool) -> Plan:
    """Rehearsing is most of planning, and under `auto` it refuses nothing."""
    plan = make_plan(replace(config, compile=config.compile is True), runs_here)
    return replace(plan, dataset=None)  # or the command would hold every job's


def placed_jobs(jobs: list[Job], folder: Path | None, manifest: Manifest) -> list[Job]:
    """The command's jobs under the names that they have, or will have, in `folder`."""
    entries = {_stem(name): entry for name, entry in manifest.jobs.items()}
    stems = {_variant_of(_listed_config(entry)): stem for stem, entry in entries.items()}
    # seed=1,1 is one job.
    distinct = {(_variant_of(job.config), job.config.seed): job for job in jobs}
    claims: defaultdict[str, set[str]] = defaultdict(set)
    for (variant, _), job in distinct.items():
        claims[_stem(job.name).lower()].add(variant)
    listed_stems = set(stems.values())
    placed = []
    for (variant, seed), job in distinct.items():
        if variant in stems:
            job = replace(job, name=f"{stems[variant]}-seed{seed}")
        elif len(claims[_stem(job.name).lower()]) > 1:
            job = replace(job, name=distinguished(job.name, job.config))
        if folder is not None:
            is_foreign = variant not in stems and _stem(job.name) in listed_stems
            if is_foreign and not _has_begun(folder, job):
                _refuse_difference(job, folder, manifest)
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
        listed = _listed_config(entry)
        asked = with_defaults(listed.with_overrides(overrides)).from_preset(entry["preset"])
        job = Job(name, asked, listed=asked)
        if _has_begun(folder, job):
            resumed = config_to_resume(RunFolder(folder / name), overrides)
            job = replace(job, config=resumed.from_preset(entry["preset"]))
        else:
            allowed_changes(listed, asked)
        jobs[name] = job.within(folder)
    for job in list(jobs.values()):
        for seed in seeds:
            config = replace(job.listed or job.config, seed=seed)
            name = f"{_stem(job.name)}-seed{config.seed}"
            if name not in jobs:
                jobs[name] = Job(name, config).within(folder)
                config_to_repeat(jobs[name].config)
    return list(jobs.values())


def _listed_config(entry: dict[str, Any]) -> TrainConfig:
    """With the settings that a user's own algorithm has gained since it was listed."""
    return with_defaults(TrainConfig.from_keys(entry["config"]))


def _has_begun(folder: Path, job: Job) -> bool:
    return RunFolder(folder / job.name).holds_files_of_a_run()


def _refuse_difference(job: Job, folder: Path, manifest: Manifest) -> None:
    """Jobs whose names differ only in the seed must differ in nothing else."""
    name = next(name for name in manifest.jobs if _stem(name) == _stem(job.name))
    stored = _listed_config(manifest.jobs[name])
    listed = stored.to_keys() | {"seed": job.config.seed}
    changes = [f"{key}: {text}" for key, text in differences(listed, job.config.to_keys()).items()]
    raise InputError(
        f"{folder} lists {name} with another config ({'; '.join(changes[:5])}).\n"
        "Choose another run_dir, or go on with that sweep by mode=resume, which can add seeds."
        + advice_on_defaults(stored, job.config, job.config.origin.derived)
    )


def _stem(name: str) -> str:
    return name.rpartition("-seed")[0]


def _variant_of(config: TrainConfig) -> str:
    keys = flatten(config.to_keys())
    return repr(sorted((key, repr(value)) for key, value in keys.items() if key != "seed"))
