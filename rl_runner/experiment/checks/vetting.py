"""Before a new run: the user's settings must take effect, and their own code must really learn."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import MISSING, fields
from functools import partial
from itertools import count

from rl_runner.algorithms.base import Algorithm, UpdateResult
from rl_runner.algorithms.loss_terms import CLASHING
from rl_runner.algorithms.off_policy import OffPolicySettings
from rl_runner.algorithms.optimizer_log import optimizers_in
from rl_runner.algorithms.settings import AlgorithmSettings, Reasons
from rl_runner.algorithms.subclasses import misnamed_hooks, require_declared, striking_what_is_read
from rl_runner.algorithms.torch_optimizers import FromTorch
from rl_runner.config.data_settings import DataSettings
from rl_runner.config.train_config import TrainConfig
from rl_runner.core.devices import torch_threads
from rl_runner.core.randomness import seeded_globals
from rl_runner.envs.groups.stepping import EnvGroup
from rl_runner.errors import InputError
from rl_runner.experiment.checks.probing import Probe
from rl_runner.experiment.checks.weight_audit import WeightAudit
from rl_runner.models.modules import is_shipped
from rl_runner.native.guards.python_reads import leaving_no_trace
from rl_runner.registry import AlgorithmSpec
from rl_runner.storage.folder import RunFolder
from rl_runner.training.logs.journal import is_ours
from rl_runner.training.rehearsal import rehearse
from rl_runner.training.trainers import updates_in
from rl_runner.training.weights import WeightWatch

# Under these a rehearsal is over sooner, and reaches the same code.
_HASTE = {"update_epochs": 1, "policy_delay": 1}
_OF_AN_OPTIMIZER = ("learning_rate", "critic_learning_rate", "weight_decay")


def require_settings_that_work(
    config: TrainConfig, spec: AlgorithmSpec, settings: AlgorithmSettings, env: Probe
) -> None:
    """A value of a preset's or a stored run's, or one worked out, is no wish of the user's."""
    if _has_begun(config):
        return
    idle = settings.idle_settings(env.observations.plain, env.actions)
    for name in settings.for_env_steps if config.is_offline else ():
        idle |= {name: "total_timesteps is 0"} if hasattr(settings, name) else {}
    for name in spec.algorithm.left_to_the_update:
        idle[name] = (
            f"your update never reads self.settings.{name} in a rehearsal, nor does `build`"
        )
    if not is_shipped(spec.algorithm.build_optimizer):
        for name in filter(partial(hasattr, settings), _OF_AN_OPTIMIZER):
            idle[name] = f"your build_optimizer never reads self.settings.{name}"
    values, defaults = settings.to_mapping(), {item.name: item.default for item in fields(settings)}
    unasked = {**config.origin.inherited, **config.origin.derived}
    doubts = misnamed_hooks(spec.algorithm, spec.name) | {
        name: f"algo.{name} has no effect, since {reason}. Leave algo.{name} out."
        for name, reason in idle.items()
        if getattr(settings, name) != defaults[name] and values[name] != unasked.get(name, MISSING)
    }
    if doubts and is_shipped(spec.algorithm):
        raise InputError(next(iter(doubts.values())))
    if config.data_settings.imitation != DataSettings.imitation and not is_shipped(spec.algorithm):
        doubts["imitation"] = "data.imitation has no effect: your update never reads self.imitation"
    if doubts:  # the user's own code may have a use for them
        with (
            striking_what_is_read(doubts, spec.algorithm, "imitation"),
            striking_what_is_read(doubts, spec.settings),
        ):
            _rehearse(config, spec, values, env, "cpu", doubts)


def require_sound_code(
    config: TrainConfig, spec: AlgorithmSpec, settings: AlgorithmSettings, env: Probe, device: str
) -> None:
    """Rehearse a user's algorithm or network on blank data. A run that has begun may go on."""
    values = settings.to_mapping()
    names_a_class = any(isinstance(value, str) and ":" in value for value in values.values())
    if (names_a_class or not is_shipped(spec.algorithm)) and not _has_begun(config):
        _rehearse(config, spec, values, env, device, {})


def _rehearse(
    config: TrainConfig, spec: AlgorithmSpec, values: dict, env: Probe, device: str, doubts: Reasons
) -> None:
    require_declared(spec.settings)
    values |= {name: value for name, value in _HASTE.items() if name in values}
    build = partial(spec.algorithm, env.observations.space, env.actions.space, device=device)
    with leaving_no_trace(), seeded_globals(config.seed, "rehearsal"), torch_threads(1):
        fault = _find_fault(config, lambda seed: build(seed=seed, **values), doubts)
    if fault:
        raise InputError(f"{fault.removesuffix('.')}.")


def _has_begun(config: TrainConfig) -> bool:
    return config.run_dir is not None and RunFolder(config.run_dir).checkpoint("last").exists()


def _find_fault(
    config: TrainConfig, build: Callable[[int], Algorithm], doubts: Reasons
) -> str | None:
    """`doubts` are faults if they are still there after the last update."""
    stand_in, is_complete = build(config.seed), False
    if not all(isinstance(each, FromTorch) for each in optimizers_in(vars(stand_in)).values()):
        for name in _OF_AN_OPTIMIZER:  # one of ours has taken them
            doubts.pop(name, None)
    audit, watch = WeightAudit(stand_in), WeightWatch(stand_in)
    try:
        # Blank data may be to blame for an error. If not, the run will meet it too.
        with suppress(Exception):
            for result in _turns(config, audit, doubts):
                if fault := _fault_in(result, stand_in, config) or watch.find_fault(audit.now):
                    return fault
            if doubts:
                return next(iter(doubts.values()))
            is_complete = True
        if fault := audit.find_untrained(is_complete):
            return fault
        with suppress(Exception):
            return audit.find_unsaved(lambda: build(config.seed + 1))
    finally:
        audit.put_back()
    return None


def _turns(config: TrainConfig, audit: WeightAudit, doubts: Reasons) -> Iterator[UpdateResult]:
    """A few from the run's start, and a few from its end, for what is switched on late."""
    algorithm, last = audit.algorithm, config.length
    updates = int(updates_in(config, algorithm.settings))
    for start in (0, last - last // 10):
        if start:
            algorithm.env_steps = start
            algorithm.gradient_steps = _round_number_near(updates) - 1
        turns = rehearse(algorithm, config, EnvGroup(), start)
        for turn in count(1):
            with audit:
                result = next(turns, None)
            audit.take_stock()
            if result is None:
                break
            yield result
            if turn > 1 and audit.has_seen_every_optimizer():
                break
        while doubts and next(turns, None) is not None:  # without the audit, which is slow
            pass


def _round_number_near(number: int) -> int:
    """What is done every so many updates is likely to be due at it."""
    return max(number - number % 10 ** (len(str(number)) - 1), 1)


def _fault_in(result: UpdateResult, algorithm: Algorithm, config: TrainConfig) -> str | None:
    for name in result.metrics:
        is_of_info = name.startswith(tuple(f"info_{key}" for key in config.log_info))
        if is_of_info or name.startswith(CLASHING) or is_ours(name, algorithm.scheduled_values()):
            return (
                f"The run logs {name.removeprefix(CLASHING)} already, or keeps that name for "
                "itself. Give your metric another name"
            )
    settings, priorities = algorithm.settings, result.priorities
    is_prioritized = isinstance(settings, OffPolicySettings) and settings.prioritization()
    if priorities is not None and not is_prioritized:
        return (
            "The update gives priorities, and this run does not draw by priority. Set "
            "algo.prioritized=true, or give none"
        )
    is_wanted = is_prioritized and not getattr(algorithm, "draws_batches", False)
    if is_wanted and getattr(priorities, "shape", None) != (settings.batch_size,):
        return (
            "algo.prioritized needs `priorities` from the update, one for each transition of the "
            "batch. Keep that key in the loss's dict, or set algo.prioritized=false"
        )
    return None
