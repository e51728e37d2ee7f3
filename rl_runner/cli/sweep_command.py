"""A sweep from its command to its report."""

import secrets
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hydra.types import RunMode
from omegaconf import DictConfig

from rl_runner.cli.compose import Composer, Request, hydra_errors_as_input_errors
from rl_runner.cli.hydra_launchers import launcher_defaults, launcher_name
from rl_runner.cli.modes import run_mode
from rl_runner.cli.outcomes import FAILED
from rl_runner.cli.sweep_expansion import expand, is_tuned, job_name, requests_of
from rl_runner.cli.terminal import command_for, print_result, quote_for_hydra, say
from rl_runner.cli.train_command import training_config
from rl_runner.errors import InputError
from rl_runner.experiment.planning import with_defaults
from rl_runner.storage.folder import RunFolder, make_folder, make_unique_folder, user_path
from rl_runner.storage.manifest import Manifest, read_manifest
from rl_runner.sweeps.driver import Order
from rl_runner.sweeps.driver_process import DriverProcess
from rl_runner.sweeps.following import supervise
from rl_runner.sweeps.job import Channel, Job
from rl_runner.sweeps.roster import Roster, placed_jobs, resumed_jobs

_SUBMITIT = ("SlurmLauncher", "LocalLauncher")


def sweep(driver: DriverProcess, composer: Composer, overrides: list[str]) -> int:
    master = composer.compose(overrides, RunMode.MULTIRUN)
    combinations, swept_keys = expand(composer, overrides, master)
    requests = requests_of(composer, combinations)
    if all(request.resumes_a_sweep() for request in requests) and swept_keys <= {"seed"}:
        return resume_sweep(driver, composer, overrides, requests)
    if any(request.mode != "train" for request in requests):
        driver.kill()
        return _serve_in_turn(requests)
    configs = [with_defaults(training_config(request)) for request in requests]
    if len({(config.run_dir, config.output_dir) for config in configs}) > 1:
        raise InputError("run_dir and output_dir cannot vary in a sweep: it has one folder.")
    with hydra_errors_as_input_errors():
        hydras = str(master.hydra.sweep.dir)
    named = configs[0].run_dir or (None if hydras == "." else hydras)
    folder = None if named is None else user_path(named).absolute()
    manifest = _manifest_of(folder, is_tuned(master))
    manifest.launcher = _launcher_words(overrides)
    jobs = [
        Job(
            job_name(config, combination, swept_keys), replace(config, run_dir=None), request.preset
        )
        for config, combination, request in zip(configs, combinations, requests, strict=True)
    ]
    roster = _roster(placed_jobs(jobs, folder, manifest), manifest, master)
    if folder is None:
        folder = make_unique_folder(configs[0].output_dir, "sweep")
        roster.pending = [job.within(folder) for job in roster.pending]
    return _run(driver, composer, overrides, master, roster, make_folder(folder, "run_dir"))


def resume_sweep(
    driver: DriverProcess, composer: Composer, overrides: list[str], requests: list[Request]
) -> int:
    changes = dict(requests[0].keys)
    folder = user_path(changes.pop("run_dir")).absolute()
    seeds = [request.keys["seed"] for request in requests] if "seed" in changes else []
    changes.pop("seed", None)
    manifest = read_manifest(folder) or Manifest()
    given = _launcher_words(overrides)
    is_another_launcher = any(word.startswith("hydra/launcher") for word in given)
    keys = {word.lstrip("+").partition("=")[0] for word in given}
    kept = [word for word in manifest.launcher if word.lstrip("+").partition("=")[0] not in keys]
    manifest.launcher = given if is_another_launcher else [*kept, *given]
    master = composer.compose(manifest.launcher, RunMode.MULTIRUN)
    roster = _roster(resumed_jobs(folder, manifest, changes, seeds), manifest, master)
    if changes:
        say(f"For every unfinished job: {', '.join(f'{k}={v}' for k, v in changes.items())}")
    return _run(driver, composer, manifest.launcher, master, roster, make_folder(folder, "run_dir"))


def _roster(jobs: list[Job], manifest: Manifest, master: DictConfig) -> Roster:
    if launcher_name(master) == "JoblibLauncher" and master.hydra.launcher.n_jobs == 0:
        raise InputError("hydra.launcher.n_jobs is how many jobs run at a time, and cannot be 0.")
    roster = Roster(manifest)
    for job in jobs:
        roster.admit(job, runs_here=launcher_name(master) != "SlurmLauncher")
    if not (roster.pending or roster.finished):
        raise InputError("\n".join(["No job of this sweep can run.", *list(roster.skipped)[:4]]))
    return roster


def _run(
    driver: DriverProcess,
    composer: Composer,
    overrides: list[str],
    master: DictConfig,
    roster: Roster,
    folder: Path,
) -> int:
    tuned, launcher = is_tuned(master), launcher_name(master)
    total = master.hydra.sweeper.get("n_trials", 0) if tuned else len(roster.pending)
    with RunFolder(folder).lock():
        if not tuned:
            roster.manifest.write(folder)
        for reason, count in roster.skipped.items():
            say(f"Skipped {count} job{'s' * (count > 1)}: {reason}")
        done = f" ({len(roster.finished)} more finished already)" if roster.finished else ""
        say(f"Running {total} job{'s' * (total != 1)}{done} in {folder}")
        for result in roster.finished:
            print_result(result.run_dir, result.checkpoint_path, result.metrics)
        if not roster.pending:
            driver.kill()
            _report(folder)
            return 0
        needs_gpu = any(job.config.device.startswith("cuda") for job in roster.pending)
        words = [
            *(word for word in overrides if tuned or word.lstrip("+~").startswith("hydra")),
            *launcher_defaults(master, overrides, roster.plans.values(), needs_gpu),
            f"hydra.sweep.dir={quote_for_hydra(str(folder))}",
            "hydra.sweep.subdir=.",
            "hydra.mode=MULTIRUN",
        ]
        channel = Channel(folder, secrets.token_hex(4))
        jobs = None if tuned else roster.pending
        on_cluster = launcher == "SlurmLauncher"
        order = Order(
            composer.arguments,
            words,
            channel,
            jobs,
            launcher in _SUBMITIT,
            on_cluster,
            sys.orig_argv,
        )
        outcome = supervise(driver, order, total)
        if outcome.launcher_error:
            say(f"The launcher failed:\n{outcome.launcher_error}")
        if outcome.signal is None and any(folder.glob("*/run.json")):
            _report(folder)
    if tuned and not (outcome.signal or outcome.launcher_error):
        total = outcome.begun  # a grid may have fewer points than n_trials
    if (best := folder / "optimization_results.yaml").is_file():
        say(f"The tuner's result, in {best}:\n{best.read_text().rstrip()}")
    if outcome.finished < total:
        say(f"{total - outcome.finished} of {total} jobs did not finish.")
        if not tuned:
            say(f"Go on with:\n  {command_for('resume', folder)}")
    if outcome.signal is not None:
        return 128 + outcome.signal
    return FAILED if outcome.finished < total or outcome.launcher_error else 0


def _report(folder: Path) -> None:
    from rl_runner.cli.report_command import (
        report_on,  # no job should wait for Matplotlib and SciPy
    )

    report_on(folder)


def _manifest_of(folder: Path | None, tuned: bool) -> Manifest:
    if folder is None:
        return Manifest()
    if RunFolder(folder).holds_files_of_a_run():
        raise InputError(f"{folder} holds a single run, not a sweep. Choose another run_dir.")
    if tuned and any(folder.glob("*/run.json")):
        raise InputError(f"{folder} holds runs, and a tuner cannot go on. Choose another run_dir.")
    return read_manifest(folder) or Manifest()


def _launcher_words(overrides: Sequence[str]) -> list[str]:
    prefixes = ("hydra/launcher", "hydra.launcher")
    return [word for word in overrides if word.lstrip("+~").startswith(prefixes)]


def _serve_in_turn(requests: list[Request]) -> int:
    """Modes that make no new run need no launcher, and no folder of their own."""
    if any(request.resumes_a_sweep() for request in requests):
        raise InputError("A sweep is resumed by a command of its own, in which only seed may vary.")
    for request in requests:
        run_mode(request)
    return 0
