"""The door: a config is checked in full, and every `auto` decided, before anything is written."""

from dataclasses import dataclass, field, replace
from typing import Any

from gymnasium import Space

from rl_runner.algorithms.base import Algorithm
from rl_runner.compilation import Compilation, decide
from rl_runner.config import TrainConfig
from rl_runner.envs.factory import make_env
from rl_runner.envs.scenario import Phase, scenario_for
from rl_runner.errors import InputError
from rl_runner.randomness import seeded_globals
from rl_runner.registry import AlgorithmSpec, get_algorithm_spec, list_algorithm_specs
from rl_runner.runtime.machine import available_cores, choose_device, torch_threads
from rl_runner.spaces import ActionLayout, ObservationLayout, space_from_data, space_to_data


class UnfitPairError(InputError):
    """The algorithm cannot act in the env's action space."""


@dataclass(frozen=True)
class Plan:
    config: TrainConfig
    """Holds every value that the run uses."""
    spec: AlgorithmSpec
    observation_space: Space
    action_space: Space
    compilation: Compilation = field(default_factory=Compilation)

    def build_algorithm(self) -> Algorithm:
        config = self.config
        with torch_threads(1):  # orthogonal initialisation differs with the number of threads
            return self.spec.algorithm(
                self.observation_space,
                self.action_space,
                seed=config.seed,
                device=config.device,
                **config.algo_kwargs,
            )


def with_defaults(config: TrainConfig) -> TrainConfig:
    """Check and fill in all that does not depend on the env or the machine."""
    settings = get_algorithm_spec(config.algo).settings.from_mapping(config.algo_kwargs)
    interval = config.eval_interval
    interval = max(config.total_timesteps // 10, 1) if interval is None else interval
    return replace(config, algo_kwargs=settings.to_mapping(), eval_interval=interval)


def make_plan(config: TrainConfig) -> Plan:
    config = with_defaults(config)
    spec = get_algorithm_spec(config.algo)
    observation_space, action_space = probe_spaces(config, "training")
    _require_fit(spec, ActionLayout(action_space), config.env_id)
    plan = _on_this_machine(config, observation_space, action_space)
    require_evaluation_fits(plan)
    compilation = decide(plan.config, spec.trainer, plan.build_algorithm())
    config = replace(plan.config, compile=compilation.compiler is not None)
    return replace(plan, config=config, compilation=compilation)


def plan_from_checkpoint(checkpoint: dict[str, Any], device: str = "cpu") -> Plan:
    """The plan that a checkpoint was made under. It builds no env."""
    config = replace(TrainConfig.from_keys(checkpoint["config"]), device=device)
    spaces = (space_from_data(checkpoint[name]) for name in ("observation_space", "action_space"))
    return _on_this_machine(with_defaults(config), *spaces)


def probe_spaces(config: TrainConfig, phase: Phase) -> tuple[Space, Space]:
    with seeded_globals(config.seed, "probe"), make_env(scenario_for(config, phase)) as env:
        spaces = env.observation_space, env.action_space
    ObservationLayout(spaces[0])
    ActionLayout(spaces[1])
    return spaces


def require_evaluation_fits(plan: Plan) -> None:
    observations, actions = probe_spaces(plan.config, "evaluation")
    # Observation bounds may follow the scenario, as they do with a pendulum's top speed.
    pairs = {
        "observation": (plan.observation_space, observations, _without_bounds),
        "action": (plan.action_space, actions, space_to_data),
    }
    for name, (trained, evaluated, essence) in pairs.items():
        if essence(trained) != essence(evaluated):
            raise InputError(
                f"The evaluation env's {name} space is {evaluated}, but the agent is trained for "
                f"{trained}. Change env.evaluation or env.training so that they agree."
            )


def _without_bounds(space: Space) -> list[Any]:
    return [
        (leaf.path, leaf.dtype, leaf.space.shape, leaf.is_categorical and space_to_data(leaf.space))
        for leaf in ObservationLayout(space).leaves
    ]


def _on_this_machine(config: TrainConfig, observation_space: Space, action_space: Space) -> Plan:
    has_images = bool(ObservationLayout(observation_space).images)
    device, threads = choose_device(config.device, has_images), config.threads
    if threads == "auto":
        threads = min(available_cores(), 8) if has_images and device == "cpu" else 1
    config = replace(config, device=device, threads=threads)
    return Plan(config, get_algorithm_spec(config.algo), observation_space, action_space)


def _require_fit(spec: AlgorithmSpec, actions: ActionLayout, env_id: str) -> None:
    if actions.kind in spec.action_kinds:
        return
    fitting = [other.name for other in list_algorithm_specs() if actions.kind in other.action_kinds]
    message = (
        f"{spec.name} cannot act in {env_id}, whose action space is {actions.space}. "
        f"These algorithms fit: {', '.join(fitting)}."
    )
    if actions.kind == "unbounded" and "bounded" in spec.action_kinds:
        message += (
            f"\nFor {spec.name}, bound the actions: give the env's action Box a finite low and "
            "high, in the env or in a wrapper."
        )
    raise UnfitPairError(message)
