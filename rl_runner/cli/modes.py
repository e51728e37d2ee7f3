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
from rl_runner.launch import launch
from rl_runner.planning import make_plan, plan_from_checkpoint, require_evaluation_fits
from rl_runner.runs.checkpoints import find_checkpoint, read_checkpoint
from rl_runner.runs.folder import RunFolder
from rl_runner.runtime.evaluation import evaluate
from rl_runner.runtime.machine import torch_threads
from rl_runner.runtime.run import describe_evaluation

_EVALUATION_KEYS = ("env.", "eval_", "seed", "num_envs", "device", "threads")


def training_config(request: Request) -> TrainConfig:
    if "checkpoint" in request.keys:
        raise InputError("checkpoint is not read by mode=train. Did you mean to add mode=eval?")
    return TrainConfig.from_keys(request.keys)


def train(request: Request) -> dict[str, float]:
    started = time.monotonic()
    plan = make_plan(training_config(request))
    with TerminalReporter() as reporter:
        result = launch(plan, plan.build_algorithm(), (), reporter, request.preset)
    metrics = result.metrics
    say(
        f"Finished {metrics['global_step']:,} steps in {clock(time.monotonic() - started)} "
        f"({metrics['steps_per_second']:,.0f} steps/s): {describe_evaluation(metrics)}.\n"
        f"Evaluate it with:\n  {command_for('eval', result.run_dir)}"
    )
    print_result(result.run_dir, result.checkpoint_path, metrics)
    return metrics


def evaluate_checkpoint(request: Request) -> dict[str, float]:
    """Evaluate under the run's own settings, with the request's on top. It writes nothing."""
    overrides = dict(request.keys)
    run_dir = overrides.pop("run_dir", None)
    path = find_checkpoint(run_dir and str(run_dir), str(overrides.pop("checkpoint", "last")))
    checkpoint = read_checkpoint(path)
    plan = plan_from_checkpoint(checkpoint)
    config = _with_evaluation_overrides(plan.config, overrides)
    plan = plan_from_checkpoint({**checkpoint, "config": config.to_keys()}, config.device)
    require_evaluation_fits(plan)
    algorithm = plan.build_algorithm()
    algorithm.policy.load_state_dict(checkpoint["policy"])
    say(f"Evaluating {path} ({config.algo}, step {checkpoint['global_step']:,})")
    with torch_threads(plan.config.threads):
        metrics = evaluate(algorithm.policy, algorithm.observation_layout, config, algorithm.device)
    say(f"{describe_evaluation(metrics)}, of {metrics['eval_length_mean']:.1f} steps on average")
    print_result(run_dir and RunFolder(run_dir).path, Path(path).absolute(), metrics)
    return metrics


def _with_evaluation_overrides(trained: TrainConfig, overrides: dict) -> TrainConfig:
    config = TrainConfig.from_keys(merge(trained.to_keys(), overrides))
    for key, change in differences(trained.to_keys(), config.to_keys()).items():
        if not key.startswith(_EVALUATION_KEYS) or key.startswith("env.training."):
            raise InputError(
                f"{key} ({change}) has no effect on an evaluation. mode=eval takes env.*, "
                "env.evaluation.*, eval_*, protocol, seed, num_envs, device and threads."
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
    "eval": evaluate_checkpoint,
}
