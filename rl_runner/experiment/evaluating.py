"""How a policy is evaluated, under which config, and what may change in that."""

import warnings
from collections.abc import Mapping
from typing import Any

from rl_runner.algorithms.base import Algorithm
from rl_runner.config.keys import differences, merge
from rl_runner.config.train_config import TrainConfig
from rl_runner.core.randomness import stream_seed
from rl_runner.envs.making.factory import Recipe, scenario_recipes
from rl_runner.envs.making.scenario import PHASES, naming_the_scenario, section_of
from rl_runner.errors import InputError, did_you_mean
from rl_runner.evaluation.actors import PolicyActor
from rl_runner.evaluation.controlled import Controlled
from rl_runner.evaluation.evaluator import Evaluator
from rl_runner.evaluation.scenarios import ScenarioEvaluator
from rl_runner.experiment.checks.probing import require_evaluation_fits
from rl_runner.experiment.opponents import opponents_for
from rl_runner.experiment.planning import Plan, plan_from_checkpoint
from rl_runner.native.runtime.backends import NativeBackend
from rl_runner.native.runtime.compiler import find_compiler
from rl_runner.training.snapshots import config_of

_EVALUATION_KEYS = (
    "env.",
    "scenarios.",
    "opponents",
    "eval_",
    "log_info",
    "success_key",
    "seed",
    "num_envs",
    "vectorized",
    "device",
    "threads",
)
_OF_A_RUN_ONLY = ("env.training.", "eval_random")


def evaluator_for(algorithm: Algorithm, config: TrainConfig, recipe: Recipe) -> Evaluator:
    """It acts natively if training does, or did, and this machine can."""
    compiler = find_compiler() if config.compile is True and config.device == "cpu" else None
    actor = (
        algorithm.actor(config)
        if isinstance(algorithm, Controlled)
        else PolicyActor(algorithm, config, NativeBackend(compiler) if compiler else None)
    )
    opponents = opponents_for(config, recipe)
    return ScenarioEvaluator(actor, algorithm.observation_layout, config, recipe, opponents)


def was_chosen_by_its_score(checkpoint: Mapping[str, Any]) -> bool:
    return "metrics" in checkpoint


def evaluation_seed(checkpoint: Mapping[str, Any]) -> int:
    """The best of many evaluations was partly luck, which its own episodes would repeat."""
    seed = checkpoint["config"]["seed"]
    return stream_seed(seed, "fresh episodes") if was_chosen_by_its_score(checkpoint) else seed


def plan_to_evaluate(checkpoint: Mapping[str, Any], overrides: Mapping[str, Any]) -> Plan:
    trained = config_of(
        checkpoint, device="cpu", env_workers=0, stop_at={}, best_by=TrainConfig.best_by
    )
    overrides = {"seed": evaluation_seed(checkpoint), **overrides}
    config = trained.with_overrides(_aimed_at_evaluation(overrides))
    for name in overrides.get("scenarios") or ():
        if name not in trained.scenarios | config.scenarios:
            advice = did_you_mean(name, trained.scenarios, "scenarios.", only_if_near=True)
            raise InputError(f"scenarios.{name}=null: the run has no such scenario. {advice}")
    for key, change in differences(trained.to_keys(), config.to_keys()).items():
        if not key.startswith(_EVALUATION_KEYS) or key.startswith(_OF_A_RUN_ONLY):
            raise InputError(
                f"{key} ({change}) cannot change in an evaluation. mode=eval takes env.*, "
                "env.evaluation.*, scenarios.*, opponents, eval_*, log_info, success_key, "
                "protocol, seed, num_envs, vectorized, device and threads."
            )
    plan = plan_from_checkpoint(checkpoint, config)
    require_evaluation_fits(evaluation := plan.recipe("evaluation"), plan.env)
    for name, recipe in scenario_recipes(plan.config, evaluation).items():
        with naming_the_scenario(name):
            require_evaluation_fits(recipe, plan.env, checks=True)
        for slip in recipe.slips():
            warnings.warn(slip, stacklevel=1)
    return plan


def _aimed_at_evaluation(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Here env.KEY also means env.evaluation.KEY, so that it outranks the run's own."""
    env = section_of(overrides.get("env"), "env")
    shared = {key: value for key, value in env.items() if key not in PHASES}
    env["evaluation"] = merge(shared, section_of(env.get("evaluation"), "env.evaluation"))
    return {**overrides, "env": env}
