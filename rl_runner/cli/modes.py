"""One function for each mode."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from rl_runner.cli.compose import Request
from rl_runner.cli.terminal import TerminalReporter, clock, command_for, print_result, say
from rl_runner.config import TrainConfig, differences, merge
from rl_runner.envs.scenario import scenario_for
from rl_runner.errors import InputError
from rl_runner.launch import finished_result, launch
from rl_runner.planning import make_plan, plan_from_checkpoint, require_evaluation_fits
from rl_runner.resuming import config_to_repeat, config_to_resume
from rl_runner.runs.checkpoints import find_checkpoint, read_checkpoint
from rl_runner.runs.folder import RunFolder
from rl_runner.runtime.evaluation import describe_evaluation, evaluate
from rl_runner.runtime.snapshots import load_policy

_EVALUATION_KEYS = ("env.", "eval_", "log_info", "seed", "num_envs", "device", "threads")


def training_config(request: Request) -> TrainConfig:
    if "checkpoint" in request.keys:
        raise InputError("checkpoint is not read by mode=train. Did you mean to add mode=eval?")
    return TrainConfig.from_keys(request.keys)


def train(request: Request) -> dict[str, float]:
    return train_to_the_end(config_to_repeat(training_config(request)), request.preset)


def resume(request: Request) -> dict[str, float]:
    overrides = dict(request.keys)
    if overrides.pop("checkpoint", "last") != "last":
        raise InputError("mode=resume goes on from last.pt, the one checkpoint with all it needs.")
    if overrides.get("run_dir") is None:
        raise InputError("Say which run to resume: add run_dir=FOLDER.")
    return train_to_the_end(config_to_resume(RunFolder.existing(overrides["run_dir"]), overrides))


def train_to_the_end(config: TrainConfig, preset: str | None = None) -> dict[str, float]:
    started = time.monotonic()
    result = finished_result(config)
    if result is not None:
        summary = f"{result.run_dir} is finished already, at step {result.metrics['global_step']:,}"
    else:
        plan = make_plan(config)
        with TerminalReporter() as reporter:
            result = launch(plan, plan.build_algorithm(), (), reporter, preset)
        summary = (
            f"Finished {result.metrics['global_step']:,} steps in "
            f"{clock(time.monotonic() - started)} "
            f"({result.metrics['steps_per_second']:,.0f} steps/s)"
        )
    say(f"{summary}: {describe_evaluation(result.metrics)}.")
    say(f"Evaluate it with:\n  {command_for('eval', result.run_dir)}")
    print_result(result.run_dir, result.checkpoint_path, result.metrics)
    return result.metrics


def evaluate_checkpoint(request: Request) -> dict[str, float]:
    """Evaluate under the run's own settings, with the request's on top. It writes nothing."""
    overrides = dict(request.keys)
    run_dir = overrides.pop("run_dir", None)
    path = find_checkpoint(run_dir and str(run_dir), str(overrides.pop("checkpoint", "last")))
    checkpoint = read_checkpoint(path)
    plan = plan_from_checkpoint(checkpoint)
    config = _with_evaluation_overrides(replace(plan.config, env_workers=0), overrides)
    plan = plan_from_checkpoint({**checkpoint, "config": config.to_keys()}, config.device)
    require_evaluation_fits(plan)
    algorithm = plan.build_algorithm()
    load_policy(algorithm, checkpoint)
    say(f"Evaluating {path} ({config.algo}, step {checkpoint['global_step']:,})")
    metrics = evaluate(algorithm, plan.config)
    say(f"{describe_evaluation(metrics)}, of {metrics['eval_length_mean']:.1f} steps on average")
    print_result(run_dir and RunFolder(run_dir).path, Path(path).absolute(), metrics)
    return metrics


def _with_evaluation_overrides(trained: TrainConfig, overrides: dict) -> TrainConfig:
    config = TrainConfig.from_keys(merge(trained.to_keys(), overrides))
    for key, change in differences(trained.to_keys(), config.to_keys()).items():
        if not key.startswith(_EVALUATION_KEYS) or key.startswith("env.training."):
            raise InputError(
                f"{key} ({change}) has no effect on an evaluation. mode=eval takes env.*, "
                "env.evaluation.*, eval_*, log_info, protocol, seed, num_envs, device and threads."
            )
    scenario_for(config, "evaluation")
    # What is asked for now outranks the run's own evaluation section.
    asked = dict(overrides.get("env") or {})
    asked.pop("training", None)
    section = merge(asked, asked.pop("evaluation", None) or {})
    section.pop("evaluation", None)
    evaluation = merge(trained.env_kwargs.get("evaluation") or {}, section)
    return replace(config, env_kwargs={**config.env_kwargs, "evaluation": evaluation})


MODES: dict[str, Callable[[Request], dict[str, float]]] = {
    "train": train,
    "resume": resume,
    "eval": evaluate_checkpoint,
}
