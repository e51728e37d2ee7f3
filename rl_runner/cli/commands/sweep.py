"""`-m`, and `mode=resume` on a sweep: from the command to the report."""

import time
from dataclasses import replace

from hydra.types import RunMode

from rl_runner.cli.commands.modes import run_mode
from rl_runner.cli.commands.train import training_config
from rl_runner.cli.display.sweep_display import SweepDisplay
from rl_runner.cli.display.terminal import command_for, print_result, say
from rl_runner.cli.hydra.compose import Composer, Request, hydra_errors_as_input_errors
from rl_runner.cli.hydra.launchers import HydraLauncher, launcher_words
from rl_runner.cli.hydra.own_keys import with_own_keys
from rl_runner.cli.hydra.stored_launcher import launcher_to_resume
from rl_runner.cli.hydra.sweep_expansion import expand, is_tuned, requests_of
from rl_runner.cli.outcomes import FAILED
from rl_runner.config.hidden_settings import apart_from_secrets
from rl_runner.config.train_config import AUTO, TrainConfig
from rl_runner.errors import InputError
from rl_runner.experiment.checks.glancing import Glances
from rl_runner.experiment.planning import with_defaults
from rl_runner.storage.manifest import MANIFEST_NAME, Manifest, read_manifest
from rl_runner.storage.paths import user_path
from rl_runner.sweeps.driver_process import DriverProcess
from rl_runner.sweeps.job import Job
from rl_runner.sweeps.naming import is_auto_among_others, job_name
from rl_runner.sweeps.sweep import Sweep

_SECONDS_BETWEEN_LINES = 3


def sweep(driver: DriverProcess, composer: Composer, overrides: list[str]) -> int:
    master = composer.compose(overrides, RunMode.MULTIRUN)
    combinations, swept_keys = expand(composer, overrides, master)
    requests = requests_of(composer, combinations, swept_keys)
    if all(request.resumes_a_sweep() for request in requests) and swept_keys <= {"seed"}:
        return _resume(driver, composer, overrides, requests)
    if all(request.evaluates_a_sweep() for request in requests) and "run_dir" not in swept_keys:
        from rl_runner.cli.commands.evaluate_sweep import evaluate_sweep

        return evaluate_sweep(
            driver, requests, HydraLauncher.chosen_by(composer, overrides, master)
        )
    if any(request.mode != "train" for request in requests):
        driver.kill()
        return _serve_in_turn(requests)
    remarks: list[str] = []
    if not is_tuned(master):  # whose trials are composed as they were typed
        requests, remarks = with_own_keys(requests)
    glances = Glances()
    configs = [with_defaults(_config_of(request), glances) for request in requests]
    if len({(config.run_dir, config.output_dir) for config in configs}) > 1:
        raise InputError("run_dir and output_dir cannot vary in a sweep: it has one folder.")
    with hydra_errors_as_input_errors():
        hydras = str(master.hydra.sweep.dir)
    named = configs[0].run_dir or (None if hydras == "." else hydras)
    folder = None if named is None else user_path(named).absolute()
    launcher = HydraLauncher.chosen_by(composer, overrides, master)
    jobs = [
        Job(job_name(config, request.scenario), replace(config, run_dir=None))
        for config, request in zip(configs, requests, strict=True)
    ]
    planned = Sweep.of_jobs(jobs, folder, launcher, _CheckingProgress())
    if launcher.trials is not None and "seed" in swept_keys:
        say(
            "warning: this sweeper takes seed for a setting, and will pick the luckiest. "
            "mode=tune scores each trial over all the seeds."
        )
    choices = (f"{each.env_id}: {each.origin.choice}" for each in configs if each.origin.choice)
    for line in dict.fromkeys(
        [*remarks, *choices, *(each.advice for each in requests if each.advice)]
    ):
        say(line)
    return _run(planned, driver)


def _config_of(request: Request) -> TrainConfig:
    """Among other algorithms, `auto` is one method, whichever of them it chooses for an env."""
    config = training_config(request)
    return (
        replace(config, label=config.label or AUTO)
        if is_auto_among_others(request.scenario)
        else config
    )


class _CheckingProgress:
    def __init__(self) -> None:
        self.next_line = time.monotonic() + _SECONDS_BETWEEN_LINES

    def __call__(self, done: int, total: int) -> None:
        if time.monotonic() >= self.next_line:
            self.next_line += _SECONDS_BETWEEN_LINES
            say(f"Checked {done:,} of {total:,} jobs")


def _resume(
    driver: DriverProcess, composer: Composer, overrides: list[str], requests: list[Request]
) -> int:
    changes = dict(requests[0].keys)
    folder = user_path(changes.pop("run_dir")).absolute()
    seeds = [request.keys["seed"] for request in requests] if "seed" in changes else []
    changes.pop("seed", None)
    stored = (read_manifest(folder) or Manifest()).launcher
    words = launcher_to_resume(stored, folder / MANIFEST_NAME, launcher_words(overrides))
    launcher = HydraLauncher.chosen_by(composer, words)
    resumed = Sweep.resumed(folder, changes, seeds, launcher)
    if changes := apart_from_secrets(changes):
        say(f"For every unfinished job: {', '.join(f'{k}={v}' for k, v in changes.items())}")
    return _run(resumed, driver)


def _run(planned: Sweep, driver: DriverProcess) -> int:
    outcome = planned.run(driver, announce)
    folder, total, has_tuner = planned.folder, planned.size, planned.launcher.trials is not None
    if outcome.launcher_error:
        say(f"The launcher failed:\n{outcome.launcher_error}")
    if outcome.signal is None and any(folder.glob("*/run.json")):
        from rl_runner.cli.commands.report import report_on  # no job should wait for Matplotlib

        report_on(folder)
    if has_tuner and not (outcome.signal or outcome.launcher_error):
        total = outcome.begun  # a grid may have fewer points than n_trials
    if (best := folder / "optimization_results.yaml").is_file():
        say(f"The tuner's result, in {best}:\n{best.read_text().rstrip()}")
    if outcome.finished < total:
        say(f"{total - outcome.finished} of {total} jobs did not finish.")
        if not has_tuner:
            say(f"Go on with:\n  {command_for('resume', folder)}")
    if outcome.signal is not None:
        return 128 + outcome.signal
    return FAILED if outcome.finished < total or outcome.launcher_error else 0


def announce(planned: Sweep) -> SweepDisplay:
    roster, total = planned.roster, planned.size
    for reason, count in roster.skipped.items():
        say(f"Skipped {count} job{'s' * (count > 1)}: {reason}")
    done = f" ({len(roster.finished)} more finished already)" if roster.finished else ""
    say(f"Running {total} job{'s' * (total != 1)}{done} in {planned.folder}")
    for result in roster.finished:
        print_result(
            result.run_dir, result.checkpoint_path, result.metrics, findings=result.findings
        )
    return SweepDisplay(planned.folder, total, roster.controllers)


def _serve_in_turn(requests: list[Request]) -> int:
    """Modes that make no new run need no launcher, and no folder of their own."""
    if any(request.resumes_a_sweep() for request in requests):
        raise InputError("A sweep is resumed by a command of its own, in which only seed may vary.")
    if any(request.evaluates_a_sweep() for request in requests):
        raise InputError("A sweep is evaluated by a command of its own, with one run_dir.")
    for request in requests:
        run_mode(request)
    return 0
