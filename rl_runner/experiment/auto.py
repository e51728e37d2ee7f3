"""`algo=auto`: which algorithm suits an env, and what it turns on for it."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import fields
from typing import Any, NamedTuple

from rl_runner.config.train_config import TrainConfig
from rl_runner.errors import InputError
from rl_runner.experiment.checks.glancing import Glance
from rl_runner.experiment.parents import is_a_clone
from rl_runner.registry import get_algorithm_spec, list_algorithm_specs

_MANY_ENVS = 32
_ACTIONS = {
    "discrete": "discrete",
    "multi_discrete": "multi-discrete",
    "bounded": "continuous and bounded",
    "unbounded": "unbounded",
    "mixed": "of mixed kinds",
}


class _Feature(NamedTuple):
    value: Any
    on: str
    off: str
    """These two are as they are typed."""
    cause: str


_FEATURES = {
    "her": _Feature("future", "future", "null", "the env has goals"),
    "action_mask": _Feature(True, "true", "false", "the env offers an action mask"),
}


def _table(config: TrainConfig, env: Glance, features: Collection[str]) -> list[tuple[str, str]]:
    """The algorithms that suit, the best first, each with its reason."""
    kind, images = env.actions.kind, env.plain_observations(env.offers_a_mask).images
    if config.data:
        return _table_with_data(config, kind)
    rows = [
        ("her" in features and kind == "discrete", "dqn", _FEATURES["her"].cause),
        ("her" in features and kind == "bounded", "sac", _FEATURES["her"].cause),
        ("action_mask" in features, "ppo", _FEATURES["action_mask"].cause),
        (env.is_a_game, "ppo", "two take turns in the env"),
        (env.seats > 1, "ppo", f"the env has {env.seats} agents"),
        (env.is_batched, "ppo", "the env steps its copies in a batch"),
        (config.num_envs >= _MANY_ENVS, "ppo", f"there are {config.num_envs} envs"),
        (bool(images), "ppo", "the observations have images"),
        (kind == "bounded", "xqc", f"the actions are {_ACTIONS[kind]}"),
        (True, "ppo", f"the actions are {_ACTIONS[kind]}"),
    ]
    return [(name, reason) for applies, name, reason in rows if applies]


def _table_with_data(config: TrainConfig, kind: str) -> list[tuple[str, str]]:
    data, actions = config.data_settings, f"the actions are {_ACTIONS[kind]}"
    if data.action and data.reward is None:
        return [("bc", "the data has no rewards")]
    if config.is_offline:
        name = {"bounded": "iql", "discrete": "cql"}.get(kind, "bc")
        return [(name, f"it learns from data alone, and {actions}")]
    return [
        ({"bounded": "sac", "discrete": "dqn"}.get(kind, "bc"), f"there is data, and {actions}")
    ]


class Choice(NamedTuple):
    name: str
    turned_on: Mapping[str, Any] = {}
    account: str = ""
    way_out: str = ""
    """For a refusal, to which `turned_on` may have led."""


def choose(
    config: TrainConfig, env: Glance, parent: Mapping[str, Any], searched: Collection[str] = ()
) -> Choice:
    """`parent` holds the algo.* values of init_from's run, and a study has `searched` keys."""
    offered = {"her": env.has_goals, "action_mask": env.offers_a_mask}
    # A parent's networks were built with a feature or without it.
    features = [key for key in _FEATURES if offered[key] and (not parent or parent.get(key))]
    features = [key for key in features if config.algo_kwargs.get(key, True)]
    suited = [*_named_elsewhere(config, parent), *_table(config, env, features)]
    name, reason = _first_with([*config.algo_kwargs, *searched], suited, env)
    own = _settings_of(name) - config.algo_kwargs.keys()
    added = {key: _FEATURES[key] for key in features if key in own}
    typed = " and ".join(f"algo.{key}={feature.on}" for key, feature in added.items())
    way_out = " ".join(
        f"algo=auto set algo.{key}={feature.on}, since {feature.cause}. To do without, set "
        f"algo.{key}={feature.off}."
        for key, feature in added.items()
    )
    account = f"algo=auto chose {name}{f' with {typed}' * bool(typed)}, since {reason}."
    return Choice(name, {key: feature.value for key, feature in added.items()}, account, way_out)


def _named_elsewhere(config: TrainConfig, parent: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    preset = config.origin.preset or ""
    for spec in list_algorithm_specs():
        if preset.startswith(f"{spec.name}_"):
            yield spec.name, f"preset={preset} is for it"
    if is_a_clone(parent) and not config.data:
        yield "ppo", "the run in init_from is a clone"
    elif parent:
        yield parent["name"], "the run in init_from is of that algorithm"


def _first_with(keys: list[str], suited: list[tuple[str, str]], env: Glance) -> tuple[str, str]:
    first, reason = suited[0]
    if not (lacking := [key for key in keys if key not in _settings_of(first)]):
        return first, reason
    for name in [*(name for name, _ in suited), *(spec.name for spec in list_algorithm_specs())]:
        fits = env.actions.kind in get_algorithm_spec(name).action_kinds
        fits &= name in dict(suited) or not get_algorithm_spec(name).algorithm.needs_data
        if fits and _settings_of(name).issuperset(keys):
            return name, f"algo.{lacking[0]} is set, which {first} lacks"
    raise InputError(
        f"algo=auto chose {first}, since {reason}. There, "
        f"{get_algorithm_spec(first).settings.objection_to_name(lacking[0])}\n"
        "No other algorithm that fits this env has all the algo.* keys that are set."
    )


def _settings_of(name: str) -> set[str]:
    return {item.name for item in fields(get_algorithm_spec(name).settings)}
