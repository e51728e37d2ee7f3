"""In a sweep over algorithms, an `algo.*` key applies to those that have it."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from rl_runner.cli.hydra.compose import Request
from rl_runner.config.train_config import AUTO
from rl_runner.errors import InputError, did_you_mean
from rl_runner.registry import get_algorithm_spec, list_algorithm_specs


def with_own_keys(requests: list[Request]) -> tuple[list[Request], list[str]]:
    """Each without the keys that only other algorithms have, and sentences that say so.

    Requests that come out alike are one job. A key that no algorithm has stays, to be refused.
    """
    names = [str(_section_of(request).get("name", AUTO)) for request in requests]
    if len(set(names)) < 2:
        return requests, []
    keys_of = {name: _keys_of(name) for name in names}
    given = defaultdict[str, dict[str, bool]](dict)  # to which algorithms, and whether they have it
    for name, request in zip(names, requests, strict=True):
        for key in (key for key in _section_of(request) if key != "name"):
            given[key][name] = (keys := keys_of[name]) is None or key in keys
    unwanted, splits = defaultdict(set), defaultdict(list)
    for key, has_it in given.items():
        owners, others = (
            [name for name in has_it if has_it[name] is kind] for kind in (True, False)
        )
        if not owners:
            _refuse_a_misspelling(key, {name: keys_of[name] or set() for name in others})
        elif others:
            splits[f"to {', '.join(owners)}, and not to {', '.join(others)}"].append(f"algo.{key}")
            for name in others:
                unwanted[name].add(key)
    remarks = [
        f"{', '.join(keys)} {'applies' if len(keys) == 1 else 'apply'} {split}."
        for split, keys in splits.items()
    ]
    own = [_without(request, unwanted[name]) for request, name in zip(requests, names, strict=True)]
    return own, remarks


def _refuse_a_misspelling(key: str, keys_of: dict[str, set[str]]) -> None:
    """The first job's own refusal would not know the other algorithms' keys."""
    if hint := did_you_mean(key, set().union(*keys_of.values()), "algo.", only_if_near=True):
        raise InputError(f"algo.{key} is not a setting of {' or '.join(keys_of)}. {hint}")


def _section_of(request: Request) -> dict[str, Any]:
    return section if isinstance(section := request.keys.get("algo"), dict) else {}


def _keys_of(name: str) -> set[str] | None:
    """`auto` chooses an algorithm that has the keys it is given."""
    if name == AUTO:
        return {key for spec in list_algorithm_specs() for key in spec.keys or ()}
    return get_algorithm_spec(name).keys


def _without(request: Request, names: set[str]) -> Request:
    """Nor do they vary for it, so they are no part of its folder's name."""
    if not names:
        return request
    section = {key: value for key, value in _section_of(request).items() if key not in names}
    starts = tuple(f"algo.{name}." for name in names)
    scenario = {k: text for k, text in request.scenario.items() if not f"{k}.".startswith(starts)}
    return replace(request, keys=request.keys | {"algo": section}, scenario=scenario)
