"""The door: a config is checked in full, and every `auto` decided, before anything is written."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from gymnasium import Env, Space

from rl_runner.algorithms.base import Algorithm
from rl_runner.algorithms.off_policy import OffPolicySettings
from rl_runner.config.train_config import TrainConfig
from rl_runner.core.devices import choose_device, torch_threads
from rl_runner.core.randomness import seeded_globals
from rl_runner.envs.factory import make_env
from rl_runner.envs.scenario import PHASES, Phase, scenario_for
from rl_runner.envs.wrappers import frame_stack_of, with_wrapper_defaults
from rl_runner.errors import InputError
from rl_runner.experiment.compilation import Compilation, decide
from rl_runner.experiment.memory import estimate_memory, require_memory
from rl_runner.registry import AlgorithmSpec, get_algorithm_spec, list_algorithm_specs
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
    frame_stack: int = 1
    memory: int = 0
    """Estimated bytes."""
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
    return replace(
        config,
        algo_kwargs=settings.to_mapping(),
        env_kwargs=with_wrapper_defaults(config),
        eval_interval=interval,
    )


def make_plan(config: TrainConfig, runs_here: bool = True) -> Plan:
    """Without `runs_here`, as on a login node, this machine's device and memory are no obstacle."""
    config = with_defaults(config)
    if not runs_here:
        is_gpu = re.fullmatch(r"cuda(:\d+)?", config.device)
        config = replace(config, device="cpu" if is_gpu else config.device, compile=False)
    spec = get_algorithm_spec(config.algo)
    with _probe(config, "training") as env:
        observations, actions = (
            ObservationLayout(env.observation_space),
            ActionLayout(env.action_space),
        )
        frame_stack = frame_stack_of(env)
    _require_fit(spec, actions, config.env_id)
    settings = spec.settings.from_mapping(config.algo_kwargs)
    if isinstance(settings, OffPolicySettings):
        settings.require_room_for_returns(config.num_envs)
    needs = estimate_memory(config, settings, observations, actions, frame_stack)
    if runs_here:
        require_memory(needs)
    plan = _on_this_machine(config, observations.space, actions.space)
    require_evaluation_fits(plan)
    _try_evaluation_env(config)
    compilation = Compilation()
    if runs_here:
        compilation = decide(plan.config, spec.trainer, plan.build_algorithm())
    return replace(
        plan,
        config=replace(plan.config, compile=compilation.compiler is not None),
        frame_stack=frame_stack,
        memory=sum(needs.values()),
        compilation=compilation,
    )


def plan_from_checkpoint(checkpoint: dict[str, Any], device: str = "cpu") -> Plan:
    """The plan that a checkpoint was made under. It builds no env."""
    config = replace(TrainConfig.from_keys(checkpoint["config"]), device=device)
    spaces = (space_from_data(checkpoint[name]) for name in ("observation_space", "action_space"))
    return _on_this_machine(with_defaults(config), *spaces)


def require_spaces_unchanged(plan: Plan, checkpoint: dict[str, Any]) -> None:
    for name in ("observation_space", "action_space"):
        if space_to_data(getattr(plan, name)) != checkpoint[name]:
            raise InputError(
                f"The env's {name} is now {getattr(plan, name)}, and the run was trained with "
                f"{space_from_data(checkpoint[name])}. Put the env back as it was."
            )


@contextmanager
def _probe(config: TrainConfig, phase: Phase) -> Iterator[Env]:
    with seeded_globals(config.seed, "probe"), make_env(scenario_for(config, phase)) as env:
        yield env


def require_evaluation_fits(plan: Plan) -> None:
    with _probe(plan.config, "evaluation") as env:
        observations, actions = env.observation_space, ActionLayout(env.action_space).space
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


def _try_evaluation_env(config: TrainConfig) -> None:
    """A bad value may fail only in a step: better now than at the first evaluation, hours in."""
    training, evaluation = (scenario_for(config, phase) for phase in PHASES)
    if evaluation.own_keys or training.own_keys:
        with _probe(config, "evaluation") as env:
            env.reset(seed=0)
            env.action_space.seed(0)
            env.step(env.action_space.sample())


def _without_bounds(space: Space) -> list[Any]:
    return [
        (leaf.path, leaf.dtype, leaf.space.shape, leaf.is_categorical and space_to_data(leaf.space))
        for leaf in ObservationLayout(space).leaves
    ]


def _on_this_machine(config: TrainConfig, observation_space: Space, action_space: Space) -> Plan:
    has_images = bool(ObservationLayout(observation_space).images)
    threads = 1 if config.threads == "auto" else config.threads
    config = replace(config, device=choose_device(config.device, has_images), threads=threads)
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
