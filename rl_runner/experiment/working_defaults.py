"""The algo.* values that nobody has set, as they follow from the env, the budget and a parent."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import MISSING, fields, replace
from typing import Any

from rl_runner.algorithms.defaults import Task
from rl_runner.algorithms.off_policy import OffPolicyAlgorithm
from rl_runner.config.keys import differences
from rl_runner.config.train_config import AUTO, TrainConfig
from rl_runner.datasets.sources.finding import description_of
from rl_runner.errors import InputError
from rl_runner.evaluation.evaluator import seed_of_episodes
from rl_runner.experiment.auto import Choice, choose
from rl_runner.experiment.checks.glancing import Glance, Glances
from rl_runner.experiment.parents import keys_of_parent, settings_to_keep
from rl_runner.models.modules import is_shipped
from rl_runner.registry import AlgorithmSpec, ControllerSpec, get_algorithm_spec
from rl_runner.spaces import MASK_KEY
from rl_runner.storage.upgrade import upgraded_config

# In a sweep, a controller is given whatever the learners are.
_WITHOUT_TRAINING: dict[str, Any] = {
    "init_from": None,
    "data": {},
    "randomize": {},
    "env_workers": 0,
    "compile": False,
    "device": "cpu",
    "eval_deterministic": True,
}


def worked_out(
    config: TrainConfig, glances: Glances, searched: Collection[str] = ()
) -> TrainConfig:
    """With the algorithm chosen, and without a preset with its working defaults.

    What it leaves unset has the paper's value. A config that lacks nothing needs no env.
    """
    config = config.reopened()
    origin, is_auto = config.origin, config.algo == AUTO
    if not is_auto and isinstance(spec := get_algorithm_spec(config.algo), ControllerSpec):
        return _for_a_controller(config, spec, glances)
    of_parent = {} if origin.is_stored and not is_auto else keys_of_parent(config)
    if not origin.is_stored and config.recorded_seed is None and (config.data or of_parent):
        config = replace(config, recorded_seed=_recorded_seed(config, of_parent))
    takes_defaults = config.preset_in_force is None and not origin.is_stored
    if not is_auto and not (takes_defaults and _lacks_a_value(config)):
        return config
    parent = of_parent.get("algo", {})
    # The length of an episode serves only gamma.
    may_play = takes_defaults and "gamma" not in {**config.algo_kwargs, **parent}
    env = glances.at(config, may_play, is_auto)
    if env is None and is_auto:
        return config
    choice = choose(config, env, parent, searched) if env and is_auto else Choice(config.algo)
    spec = get_algorithm_spec(choice.name)
    if is_auto and spec.name == "bc" and config.total_timesteps == TrainConfig.total_timesteps:
        config = replace(config, total_timesteps=0)
    otherwise = f"{choice.account} algo=NAME chooses another. {choice.way_out}".strip()
    with naming_the_way_out(otherwise if is_auto else ""):
        values = {**choice.turned_on, **spec.settings.checked_values(config.algo_kwargs)}
        if takes_defaults and env and env.actions.kind in spec.action_kinds:
            values |= _working_defaults(spec, config, env, values, parent)
        settings = spec.settings.from_mapping(values)
    values = settings.to_mapping()
    if config.starts_trained:
        values |= settings.defaults_from_a_parent()
    derived = {key: value for key, value in values.items() if key not in config.algo_kwargs}
    origin = origin._replace(
        inherited={**origin.inherited, **origin.derived},
        derived=derived | ({"name": choice.name} if is_auto else {}),
        choice=choice.account,
        way_out=choice.way_out,
    )
    return replace(config, algo=spec.name, algo_kwargs=derived | config.algo_kwargs, origin=origin)


def _recorded_seed(config: TrainConfig, of_parent: Mapping[str, Any]) -> int | None:
    if played := description_of(config.data.get("path")).get("config"):
        return seed_of_episodes(played["seed"], played.get("recorded_seed"))
    return of_parent.get("recorded_seed")


def _for_a_controller(config: TrainConfig, spec: ControllerSpec, glances: Glances) -> TrainConfig:
    """It is given the env's mask if it asks for one, and nothing that only training can use."""
    if config.has_no_env:
        raise InputError(f"{spec.name} learns nothing from data, so it needs an env. Add env.id.")
    if config.data and config.recorded_seed is None:  # so that it meets the learners' episodes
        config = replace(config, recorded_seed=_recorded_seed(config, {}))
    values, origin = spec.settings.checked_values(config.algo_kwargs), config.origin
    if (mask := spec.settings.mask_parameter()) and MASK_KEY not in values:
        env = glances.at(config, may_play=False, asks_for_goals=False)
        derived = {MASK_KEY: env.offers_a_mask or mask.default is mask.empty} if env else {}
        values, origin = values | derived, origin._replace(derived=derived)
    unused = [key for key, idle in _WITHOUT_TRAINING.items() if getattr(config, key) != idle]
    if unused := [key for key in unused if getattr(config, key) != AUTO]:
        origin = origin._replace(
            choice=f"{spec.name} learns nothing, so it does without {', '.join(unused)}."
        )
    config = replace(config, total_timesteps=config.length)
    return replace(config, algo_kwargs=values, origin=origin, **_WITHOUT_TRAINING)


@contextmanager
def naming_the_way_out(way_out: str) -> Iterator[None]:
    """A refusal may come of what `auto` has turned on, which the user never asked for."""
    try:
        yield
    except InputError as error:
        if not way_out:
            raise
        raise type(error)(f"{error}\n{way_out}") from None


def advice_on_defaults(stored: TrainConfig, asked: TrainConfig, unset: Collection[str]) -> str:
    """For a command that meets its own results from a version without working defaults."""
    if asked.preset_in_force or stored.algo != asked.algo:
        return ""
    changed = differences(stored.algo_kwargs, asked.algo_kwargs).keys() & set(unset)
    papers = {item.name: item.default for item in fields(get_algorithm_spec(stored.algo).settings)}
    if not changed or changed & differences(stored.algo_kwargs, papers).keys():
        return ""
    return (
        "\nIts values are the paper's, which were the defaults up to version 0.2. To go on with "
        'this command, add preset=paper, or preset="paper" in a TrainConfig.'
    )


def _lacks_a_value(config: TrainConfig) -> bool:
    """A config.yaml that an older version wrote lacks nothing, wherever it has been copied to."""
    spec = get_algorithm_spec(config.algo)
    spec.settings.checked_values(config.algo_kwargs)  # a mistake is refused before any env is made
    known = {*upgraded_config({"algo": config.algo_kwargs})["algo"], *_declared_by_the_user(spec)}
    return any(item.name not in known for item in fields(spec.settings))


def _working_defaults(
    spec: AlgorithmSpec,
    config: TrainConfig,
    env: Glance,
    values: Mapping[str, Any],
    parent: Mapping[str, Any],
) -> dict[str, Any]:
    """`values`, and those that follow from them."""
    kept = settings_to_keep(spec.settings, parent)
    chosen = spec.settings.checked_values(kept | _declared_by_the_user(spec) | dict(values))
    # Both players of a game would lose by forbidden moves, and data shows nothing of those.
    needs_masks = env.offers_a_mask and (env.is_a_game or config.has_no_env)
    if needs_masks and hasattr(spec.settings, MASK_KEY):
        chosen.setdefault(MASK_KEY, True)
    observations = env.plain_observations(chosen.get("action_mask") is True)
    budget = config.total_timesteps, config.num_envs * env.seats
    draws = getattr(spec.algorithm, "draw_batch", None) is not OffPolicyAlgorithm.draw_batch
    is_stepwise = draws or bool(spec.algorithm.reads_info)
    task = Task(
        observations, env.actions, env.episode_length, *budget, is_stepwise, bool(config.data)
    )
    proposed = spec.settings.defaults_for(task, chosen)
    idle = spec.settings.from_mapping(proposed | chosen).idle_settings(observations, env.actions)
    unused = {*idle, *spec.algorithm.left_to_the_update}
    unused.update(spec.settings.for_env_steps if config.is_offline else ())
    return {key: value for key, value in proposed.items() if key not in unused} | chosen


def _declared_by_the_user(spec: AlgorithmSpec) -> dict[str, Any]:
    """The defaults that a settings class of the user's declares, anew or again."""
    ours = [base for base in spec.settings.__mro__ if is_shipped(base)]
    shipped = [
        item for base in ours for item in vars(base).get("__dataclass_fields__", {}).values()
    ]
    return {
        item.name: item.default if item.default_factory is MISSING else item.default_factory()
        for item in fields(spec.settings)
        if item not in shipped and (item.default, item.default_factory) != (MISSING, MISSING)
    }
