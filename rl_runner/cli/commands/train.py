"""`mode=train` and `mode=resume`, for one run."""

import shlex
import time
from pathlib import Path

from rl_runner.cli.display.terminal import TerminalReporter, command_for, print_result, say
from rl_runner.cli.hydra.compose import Request
from rl_runner.config.train_config import TrainConfig
from rl_runner.errors import InputError
from rl_runner.evaluation.scores import describe_evaluation
from rl_runner.experiment.launch import finished_result, launch
from rl_runner.experiment.planning import make_plan
from rl_runner.experiment.resuming import config_to_repeat, config_to_resume
from rl_runner.storage.folder import RunFolder, findings_in
from rl_runner.storage.manifest import read_manifest
from rl_runner.storage.study_file import STUDY_NAME
from rl_runner.storage.trackers.tracker import catch_up
from rl_runner.system.imports import require_extra
from rl_runner.system.machine import available_cores
from rl_runner.training.findings.advice import advice_in
from rl_runner.training.findings.review import closing_lines
from rl_runner.training.reporter import clock

_KEYS_OF_OTHER_MODES = {
    "checkpoint": "eval",
    "video": "eval",
    "record": "eval",
    "export_format": "export",
    "tune": "tune",
    "report": "report",
}


def training_config(request: Request) -> TrainConfig:
    for key, mode in _KEYS_OF_OTHER_MODES.items():
        if key in request.keys:
            raise InputError(f"{key} is not read by mode=train. Did you mean to add mode={mode}?")
    return request.config()


def train(request: Request) -> None:
    config = training_config(request)
    if config.run_dir is not None and read_manifest(RunFolder(config.run_dir).path):
        raise InputError(f"{config.run_dir} holds a sweep. Add -m to put this run among its jobs.")
    if config.run_dir is not None and (RunFolder(config.run_dir).path / STUDY_NAME).exists():
        raise InputError(f"{config.run_dir} holds a study of mode=tune. Choose another run_dir.")
    _train_to_the_end(config_to_repeat(config), request.advice)


def resume(request: Request) -> None:
    overrides = dict(request.keys)
    if overrides.pop("checkpoint", "last") != "last":
        raise InputError("mode=resume goes on from last.pt, the one checkpoint with all it needs.")
    if overrides.get("run_dir") is None:
        raise InputError("Say which run to resume: add run_dir=FOLDER.")
    _train_to_the_end(config_to_resume(RunFolder.existing(overrides["run_dir"]), overrides))


def _train_to_the_end(config: TrainConfig, advice: str = "") -> None:
    started = time.monotonic()
    result = finished_result(config)
    if result is not None:
        summary = f"{result.run_dir} is finished already, at step {result.metrics['global_step']:,}"
        if config.logger is not None:
            require_extra(config.logger, f"logger={config.logger}", config.logger)
            for is_warning, text in catch_up(RunFolder(result.run_dir), config):
                say(f"warning: {text}" if is_warning else text)
    else:
        plan = make_plan(config)
        if advice:
            say(advice)
        has_images = plan.env.observations.images and plan.spec.algorithm.learns
        on_one_core = config.threads == "auto" and plan.config.device == "cpu"
        if (
            has_images
            and on_one_core
            and not plan.config.compile
            and (cores := available_cores()) > 1
        ):
            say(f"Convolutions are faster on idle cores: try threads={min(cores, 8)}.")
        with TerminalReporter() as reporter:
            result = launch(plan, plan.build_algorithm(), (), reporter)
        summary = _summary(result.metrics, clock(time.monotonic() - started))
    record = RunFolder(result.run_dir).read_record()
    if record.get("learns", True) and not result.metrics.get("total_gradient_steps"):
        summary += ", but nothing was learned, since the run ended before its first update"
    say(f"{summary}: {describe_evaluation(result.metrics, record.get('limits'))}.")
    findings, random_play = findings_in(record), record.get("random_play")
    for line in closing_lines(record):
        say(line)
    _say_how_to_try(findings, result.run_dir)
    env = " env.id=YOUR_ENV" * config.has_no_env
    say(f"Evaluate it with:\n  {command_for('eval', result.run_dir)}{env}")
    print_result(
        result.run_dir,
        result.checkpoint_path,
        result.metrics,
        findings=findings,
        random_play=random_play,
    )


def _summary(metrics: dict[str, float], duration: str) -> str:
    if not (steps := metrics["global_step"]):
        return f"Evaluated in {duration}"
    return f"Finished {steps:,} steps in {duration} ({metrics['steps_per_second']:,.0f} steps/s)"


def _say_how_to_try(findings: list[str], run_dir: Path) -> None:
    """The first finding's advice as a command. Findings name no folder, which may be moved."""
    if not findings:
        return
    words = advice_in(findings[0])
    if words[0].startswith("mode="):
        command = command_for(words.pop(0).removeprefix("mode="), run_dir)
    else:
        program = command_for("train", run_dir).partition(" mode=")[0]
        config = RunFolder(run_dir).config_path
        config = config.relative_to(Path.cwd()) if config.is_relative_to(Path.cwd()) else config
        command = f"{program} {shlex.quote(f'--config={config}')}"
    say(f"Try {'the first' if findings[1:] else 'it'} with:\n  {command} {' '.join(words)}")
