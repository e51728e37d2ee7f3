"""From a command line with lists of values to each job's request."""

import re
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from functools import cache
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep, Transformer
from omegaconf import DictConfig

from rl_runner.cli.hydra.arguments import key_of
from rl_runner.cli.hydra.compose import Composer, Request, hydra_errors_as_input_errors
from rl_runner.cli.hydra.hydra_internals import BasicSweeper
from rl_runner.config.hidden_settings import secrets_in
from rl_runner.config.keys import flatten, merge, nest
from rl_runner.config.search_space import Range, SearchSpace
from rl_runner.errors import InputError

_MOST_JOBS = 100_000
_MOST_CHOICES = 8


def is_tuned(master: DictConfig) -> bool:
    """Whether a sweeper such as Optuna's chooses the jobs as it goes."""
    return not master.hydra.sweeper["_target_"].endswith("BasicSweeper")


def expand(
    composer: Composer, overrides: list[str], master: DictConfig
) -> tuple[list[list[str]], set[str]]:
    """Each job's overrides, and the keys that vary. Under a tuner: the corners of its space."""
    params = master.hydra.sweeper.get("params") or {}
    words = [*(f"{key}={value}" for key, value in params.items()), *overrides]
    parser = OverridesParser.create(composer)
    with hydra_errors_as_input_errors():
        task = [item for item in parser.parse_overrides(words) if not item.is_hydra_override()]
        swept = {item.key_or_group: _values(item) for item in task if item.is_sweep_override()}
        if is_tuned(master):
            fixed = [item.input_line or "" for item in task if not item.is_sweep_override()]
            corners = [[f"{key}={values[end]}" for key, values in swept.items()] for end in (0, -1)]
            return [[*fixed, *corner] for corner in corners], set(swept)
        count = 1
        for item in task:
            if item.is_interval_sweep():
                raise InputError(
                    f"{item.input_line} needs a tuner. List the values, or use range()."
                )
            count *= len(swept.get(item.key_or_group, [None]))
        if count > _MOST_JOBS:
            raise InputError(f"This sweep has {count:,} jobs, and the limit is {_MOST_JOBS:,}.")
        if count == 0:
            raise InputError("This sweep has no jobs: one of its lists or ranges is empty.")
        (jobs,) = BasicSweeper.split_arguments(task, None)
    return [list(job) for job in jobs], set(swept)


def requests_of(
    composer: Composer, combinations: list[list[str]], swept_keys: set[str]
) -> list[Request]:
    """Composing is slow, so jobs share it where they differ only in values that nothing follows."""
    parser = OverridesParser.create(composer)
    value_of = cache(lambda word: parser.parse_override(word).value())
    templates: dict[tuple[str, ...], Request] = {}
    requests = []
    for words in combinations:
        scenario = varied_in(words, swept_keys)
        plain = {word: key for word in words if _is_plain(key := key_of(word), word, swept_keys)}
        rest = tuple(word for word in words if word not in plain)
        if (request := templates.get(rest)) is None:
            request = composer.request(words)
            if request.is_literal and set(plain.values()) <= flatten(request.keys).keys():
                templates[rest] = request
        keys = deepcopy(request.keys)
        for word, key in plain.items() if rest in templates else ():
            keys = merge(keys, nest(key, value_of(word)))
        requests.append(replace(request, keys=keys, scenario=scenario))
    return requests


def _is_plain(key: str, word: str, swept_keys: set[str]) -> bool:
    """Whether it sets numbers or words, under a key that has no say in which files apply."""
    is_a_setting = key == "seed" or (
        key.startswith(("algo.", "env.")) and key not in ("algo.name", "env.id")
    )
    return is_a_setting and key in swept_keys and bool(re.fullmatch(r"[\w.+\-\[\],=]+", word))


def search_space_in(composer: Composer, overrides: list[str]) -> tuple[SearchSpace, list[str]]:
    """The overrides that give ranges or lists of values, and the others."""
    parser, space, fixed = OverridesParser.create(composer), {}, []
    with hydra_errors_as_input_errors():
        for word, item in zip(overrides, parser.parse_overrides(overrides), strict=True):
            if item.is_sweep_override():
                space[item.key_or_group] = _searched(item, parser)
            else:
                fixed.append(word)
    return space, fixed


def _searched(item: Override, parser: OverridesParser) -> Range | list[Any]:
    values: list[Any] = [parser.parse_override(f"x={text}").value() for text in _values(item)]
    sweep = item.value()
    if not values:
        raise InputError(f"{item.input_line} has no values.")
    if isinstance(sweep, IntervalSweep):
        return Range(values[0], values[1], "log" in sweep.tags)
    is_long = len(values) > _MOST_CHOICES and item.key_or_group != "seed"
    if isinstance(sweep, RangeSweep) and isinstance(sweep.step, int) and is_long:
        return Range(min(values), max(values), "log" in sweep.tags, abs(sweep.step))
    if "log" in getattr(sweep, "tags", ()):
        raise InputError(f"{item.input_line}: use tag(log,interval(LOW,HIGH)), or drop the tag.")
    return values


def _values(override: Override) -> list[str]:
    value = override.value()
    if isinstance(value, IntervalSweep):
        return [str(value.start), str(value.end)]
    values = override.sweep_iterator(transformer=Transformer.str)
    texts = [str(item) for item, _ in zip(values, range(_MOST_JOBS + 1), strict=False)]
    key = override.key_or_group
    if any(secrets_in(nest(key, text)) for text in texts if "." in key):
        raise InputError(
            f"{key} looks like a secret, which no file or folder name may hold, so it cannot "
            "vary. If it is none, give it another name."
        )
    return texts


def varied_in(overrides: Sequence[str], swept_keys: set[str]) -> dict[str, str]:
    """One job's values of the keys that vary, as they were typed."""
    given = dict(override.lstrip("+").partition("=")[::2] for override in overrides)
    return {key: given[key] for key in given if key in swept_keys}
