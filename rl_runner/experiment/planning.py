"""The door: a config is checked in full, and every `auto` decided, before anything is written."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from rl_runner.algorithms.base import Algorithm
from rl_runner.algorithms.off_policy import OffPolicyAlgorithm
from rl_runner.algorithms.settings import AlgorithmSettings
from rl_runner.config.hidden_settings import require_secrets
from rl_runner.config.train_config import AUTO, TrainConfig
from rl_runner.core.devices import choose_device, torch_threads
from rl_runner.data.dataset import Dataset
from rl_runner.envs.making.factory import Recipe, recipe_for
from rl_runner.envs.making.given import NONE_GIVEN, GivenEnvs
from rl_runner.envs.making.scenario import PHASES, Phase, scenario_for
from rl_runner.envs.making.wrappers import with_wrapper_defaults
from rl_runner.envs.tensor_env import TensorEnv
from rl_runner.errors import InputError
from rl_runner.experiment.checks.glancing import Glances, GlancesIfPossible
from rl_runner.experiment.checks.memory import (
    estimate_memory,
    memory_of_data,
    memory_of_networks,
    require_memory,
)
from rl_runner.experiment.checks.probing import Probe, probe_both_envs, probe_training_env
from rl_runner.experiment.checks.recorded import (
    dataset_for,
    require_a_use_for_data,
    require_rewards,
)
from rl_runner.experiment.checks.vetting import require_settings_that_work, require_sound_code
from rl_runner.experiment.compilation import Compilation, is_wanted, prepare
from rl_runner.experiment.parents import Parent, read_parent, spaces_handed_down
from rl_runner.experiment.working_defaults import naming_the_way_out, worked_out
from rl_runner.registry import AlgorithmSpec, get_algorithm_spec, list_algorithm_specs
from rl_runner.spaces import ActionLayout
from rl_runner.system.imports import require_extra
from rl_runner.training.callbacks import configured_callbacks


class UnfitPairError(InputError):
    """The algorithm cannot act in the env's action space."""


@dataclass(frozen=True)
class Plan:
    config: TrainConfig
    """Holds every value that the run uses."""
    spec: AlgorithmSpec
    settings: AlgorithmSettings
    env: Probe
    """What the training env is like."""
    memory: int = 0
    """Estimated bytes."""
    compilation: Compilation = field(default_factory=Compilation)
    parent: Parent | None = None
    given: GivenEnvs = field(default_factory=GivenEnvs)
    dataset: Dataset | None = None

    def recipe(self, phase: Phase) -> Recipe:
        scenario = scenario_for(self.config, phase)
        if not self.given.envs:
            require_secrets({"env": {**scenario.kwargs, "wrappers": scenario.wrappers}})
        return self.env.informed(recipe_for(scenario, self.given))

    def build_algorithm(self, device: str | None = None, only_acts: bool = False) -> Algorithm:
        device = device or self.config.device
        algorithm = _build(self.spec, self.settings, self.env, self.config.seed, device, only_acts)
        if self.parent is not None:
            self.parent.pass_on(algorithm, self.env)
        return algorithm


def with_defaults(config: TrainConfig, glances: Glances | None = None) -> TrainConfig:
    """Check and fill in all that does not depend on the machine. A stored config needs no env."""
    config = worked_out(config, glances or Glances())
    return _resolved(config, _settings_of(config))


def with_fixed_defaults(config: TrainConfig) -> TrainConfig:
    """Defaults that follow other keys stay open, for a caller who replaces those keys."""
    if (filled := worked_out(config, GlancesIfPossible())).algo == AUTO:
        return config
    filled = _resolved(filled, settings := _settings_of(filled))
    following = settings.defaults_from_a_parent().keys() - config.algo_kwargs.keys()
    fixed = {key: value for key, value in filled.algo_kwargs.items() if key not in following}
    derived = {key: value for key, value in filled.origin.derived.items() if key not in following}
    origin = filled.origin._replace(
        derived=derived, is_open=True, is_stored=config.origin.is_stored
    )
    return replace(filled, algo_kwargs=fixed, eval_interval=config.eval_interval, origin=origin)


def make_plan(config: TrainConfig, runs_here: bool = True, given: GivenEnvs = NONE_GIVEN) -> Plan:
    """Without `runs_here`, as on a login node, this machine's device and memory are no obstacle."""
    config = worked_out(config, Glances(given))
    with naming_the_way_out(config.origin.way_out):
        return _checked_plan(config, runs_here, given)


def _checked_plan(config: TrainConfig, runs_here: bool, given: GivenEnvs) -> Plan:
    spec, settings = get_algorithm_spec(config.algo), _settings_of(config)
    config = _resolved(config, settings)  # all that follows reads the values that the run uses
    config.require_secrets()
    configured_callbacks(config)
    if config.logger is not None:
        require_extra(config.logger, f"logger={config.logger}", config.logger)
    require_a_use_for_data(config, spec)
    parent = read_parent(config)
    dataset: Dataset | None
    if config.has_no_env:
        kept = spaces_handed_down(config, parent)
        spaces = (kept.observations, kept.actions) if kept else None
        with naming_the_way_out("Without an env, a run has the spaces of init_from." * bool(kept)):
            recipes, dataset = [], dataset_for(config, given, spec.action_kinds, spaces)
        env = Probe(dataset.observation_layout, dataset.action_layout, is_of_data=True)
        _require_fit(config, spec, env.actions)
    else:
        recipes = [recipe_for(scenario_for(config, phase), given) for phase in PHASES]
        env = _probed(config, spec, recipes[0])
        if env.seats > 1 and settings.limits():
            raise InputError(
                f"{spec.name} limits the costs of one agent, and {config.env_id} is a team."
            )
        layouts = env.observations, env.actions
        dataset = dataset_for(config, given, spec.action_kinds, layouts) if config.data else None
    rows = env.in_rows(config)
    settings.require_fit(rows.num_envs)
    require_settings_that_work(rows, spec, settings, env)
    needs = estimate_memory(rows, settings, env)
    if dataset is not None:
        require_rewards(dataset, spec)
        needs |= memory_of_data(dataset, settings)
    if runs_here:
        require_memory(needs)
    is_for_another_gpu = not runs_here and re.fullmatch(r"cuda(:\d+)?", config.device)
    device = _device_for(env, "cpu" if is_for_another_gpu else config.device)
    env = probe_both_envs(config, recipes, env) if recipes else env
    if runs_here and spec.algorithm.learns:
        require_sound_code(rows, spec, settings, env, device)
    compilation = Compilation()
    if runs_here and is_wanted(rows, settings, env, device):
        build = partial(_build, spec, settings, env, config.seed, device)
        compilation = prepare(rows, env, device, build, recipes)
    is_native = compilation.compiler is not None
    threads = config.threads if is_native else config.least_threads
    config = replace(config, device=device, threads=threads, compile=is_native)
    memory = sum(needs.values())
    return Plan(config, spec, settings, env, memory, compilation, parent, given, dataset)


def _probed(config: TrainConfig, spec: AlgorithmSpec, recipe: Recipe) -> Probe:
    _require_enough_envs(config, recipe)
    if spec.algorithm.reads_info and recipe.kind is TensorEnv:
        raise InputError(
            f"{spec.name} reads {', '.join(spec.algorithm.reads_info)} from info, and a tensor env "
            "has no info. Use a plain env or a vector env."
        )
    env = probe_training_env(recipe)
    _require_fit(config, spec, env.actions)
    return env


def plan_from_checkpoint(checkpoint: Mapping[str, Any], config: TrainConfig) -> Plan:
    """The plan that acts with a checkpoint's policy under `config`. It builds no env."""
    settings, env = _settings_of(config), Probe.from_checkpoint(checkpoint)
    require_memory(memory_of_networks(settings, env))
    config = _resolved(config, settings, device=_device_for(env, config.device))
    return Plan(config, get_algorithm_spec(config.algo), settings, env)


def _settings_of(config: TrainConfig) -> AlgorithmSettings:
    settings = get_algorithm_spec(config.algo).settings.from_mapping(config.algo_kwargs)
    if not config.starts_trained:
        return settings
    return settings.from_mapping(settings.defaults_from_a_parent() | config.algo_kwargs)


def _resolved(config: TrainConfig, settings: AlgorithmSettings, **decisions: Any) -> TrainConfig:
    interval, read = config.eval_interval, get_algorithm_spec(config.algo).algorithm.reads_info
    return replace(
        config,
        algo_kwargs=settings.to_mapping(),
        data=config.data_settings.to_mapping() if config.data.get("path") else config.data,
        log_info=tuple(dict.fromkeys([*config.log_info, *read, *settings.limits()])),
        env_kwargs=with_wrapper_defaults(config),
        eval_interval=max(config.length // 10, 1) if interval is None else interval,
        origin=config.origin._replace(is_stored=False),  # for a caller who takes values out
        **decisions,
    )


def _device_for(env: Probe, device: str) -> str:
    return choose_device(device, bool(env.observations.images))


def _build(
    spec: AlgorithmSpec,
    settings: AlgorithmSettings,
    env: Probe,
    seed: int,
    device: str,
    only_acts: bool = False,
) -> Algorithm:
    spaces = env.observations.space, env.actions.space
    with torch_threads(1):  # orthogonal initialisation differs with the number of threads
        return spec.build(spaces, settings, seed, device, only_acts)


def _require_enough_envs(config: TrainConfig, recipe: Recipe) -> None:
    if recipe.is_batched and config.env_workers:
        raise InputError(
            f"env_workers={config.env_workers} is for plain envs, and {config.env_id} steps all of "
            "its envs at once. Set env_workers=0."
        )
    if recipe.is_batched and recipe.count != config.num_envs:
        raise InputError(f"env holds {recipe.count} envs, so set num_envs={recipe.count}.")
    if recipe.count != config.num_envs or (recipe.is_one_object and config.env_workers):
        raise InputError(
            f"env is one object, which cannot serve num_envs={config.num_envs} and env_workers="
            f"{config.env_workers}. Pass a function that makes a new env at each call."
        )


def _require_fit(config: TrainConfig, spec: AlgorithmSpec, actions: ActionLayout) -> None:
    if actions.kind in spec.action_kinds:
        return
    fitting = [
        other.name
        for other in list_algorithm_specs()
        if actions.kind in other.action_kinds
        and (
            issubclass(other.algorithm, OffPolicyAlgorithm)
            if config.data
            else not other.algorithm.needs_data
        )
    ]
    place = config.data["path"] if config.has_no_env else config.env_id
    message = (
        f"{spec.name} cannot act in {place}, whose action space is {actions.space}. "
        f"These algorithms fit: {', '.join(fitting)}."
    )
    if actions.kind == "unbounded" and "bounded" in spec.action_kinds:
        message += (
            f"\nFor {spec.name}, bound the actions: give the env's action Box a finite low and "
            "high, in the env or in a wrapper."
        )
    raise UnfitPairError(message)
