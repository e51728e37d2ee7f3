"""Runs that differ only in their seed, and the names that tell such groups apart."""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from rl_runner.analysis.reading import RunRecord
from rl_runner.analysis.versions import differences_among, versions_among
from rl_runner.errors import InputError, did_you_mean

_UNSET = "unset"
_CODE = "code"
_CHANGE_NO_NUMBER = ("seed", "logger", "eval_random", "keep_checkpoints", "log_info")
_UNFINISHED = ("running", "interrupted", "failed")
_OF_THE_ENV = re.compile(r"env\.|randomize\.")
_OF_AN_EVALUATION = re.compile(
    r"algo\.|env\.(?!training\.)|scenarios\.|eval_(?!interval)|(label|code|success_key)$"
)


@dataclass
class Group:
    settings: dict[str, Any]
    runs: list[RunRecord] = field(default_factory=list)
    label: str = ""
    """The algorithm, with the values that it sets of the keys that vary."""
    is_named: bool = False
    """The user has chosen its label."""
    unfinished: list[RunRecord] = field(default_factory=list)
    """Its other seeds, which are drawn and are in no average."""

    @property
    def learns(self) -> bool:
        return all(run.learns for run in self.runs or self.unfinished)

    @property
    def algo(self) -> str:
        return str(self.settings["algo.name"])

    @property
    def env(self) -> str:
        return str(self.settings["env.id"])

    @property
    def scores(self) -> list[float]:
        return [run.score for run in self.runs]

    @property
    def has_scores(self) -> bool:
        """Another tool's results have none where they are of a metric such as a loss."""
        return not math.isnan(self.runs[0].score)

    @property
    def stopped_early(self) -> int:
        return sum(run.stopped_early for run in self.runs)

    def text(self, key: str) -> str:
        return text_of(self.settings, key)


@dataclass
class Study:
    groups: list[Group]
    """Those with a finished run."""
    varying_keys: list[str]
    """Keys that differ for one algorithm on one env, or in one env itself. Not those that follow
    from the algorithm and the env, as a preset's do."""
    left_out: list[RunRecord]
    all_groups: list[Group]
    """With those that have only unfinished runs."""

    def notes_on_code(self) -> list[str]:
        notes = list(differences_among({(g.label, g.env): g.runs for g in self.groups}))
        if _CODE in self.varying_keys:
            notes.append(
                "Versions are numbered from the oldest, and not averaged together. "
                "If the change was harmless, report.pool_code=true averages them."
            )
        return notes


def text_of(settings: dict[str, Any], key: str) -> str:
    value = settings.get(key, _UNSET)
    if isinstance(value, str) and not (key in settings and _looks_like_another(value)):
        return value
    return json.dumps(value, ensure_ascii=False, default=str)


def group_runs(
    runs: list[RunRecord], new_names: Mapping[str, str] = {}, pool_code: bool = False
) -> Study:
    runs = runs if pool_code else _with_versions(runs)
    by_settings: dict[str, dict[int, RunRecord]] = defaultdict(dict)
    unfinished: dict[str, list[RunRecord]] = defaultdict(list)
    left_out = []
    for run in runs:
        if run.status != "finished":
            left_out.append(run)
            if run.status in _UNFINISHED and not run.is_trial:
                unfinished[_config_key(run)].append(run)
            continue
        seeds = by_settings[_config_key(run)]
        first = seeds.setdefault(run.settings["seed"], run)
        if first is not run:  # counted twice, it would narrow the interval for nothing
            reason = f"the same settings and seed as {first.name}"
            left_out.append(replace(run, status="repeated", reason=reason))
    all_groups = []
    for key in dict.fromkeys([*by_settings, *unfinished]):
        own, others = [run for _, run in sorted(by_settings[key].items())], unfinished[key]
        all_groups.append(Group(_without_seed((own or others)[0]), own, unfinished=others))
    # A variant is still told from the others while they are unfinished.
    keys_by_name = varying_keys([run for run in runs if not run.is_trial])
    _label(all_groups, keys_by_name, new_names)
    all_keys = sorted(set().union(*keys_by_name.values()))
    all_groups.sort(
        key=lambda group: (
            group.env,
            not group.learns,
            name_of(group.settings),
            [_order(group.settings.get(k)) for k in all_keys],
        )
    )
    groups = [group for group in all_groups if group.runs]
    varying = sorted(set().union(*(keys_by_name[name_of(group.settings)] for group in groups)))
    return Study(groups, varying, left_out, all_groups)


def _config_key(run: RunRecord) -> str:
    return repr(sorted(_without_seed(run).items()))


def _with_versions(runs: list[RunRecord]) -> list[RunRecord]:
    """Where one config ran on different code, the version counts as one more setting."""
    by_config, numbers = defaultdict(list), dict[int, int]()
    for run in runs:
        if run.status == "finished":
            by_config[_config_key(run)].append(run)
    for versions in map(versions_among, by_config.values()):
        if len(versions) > 1:
            numbers |= {id(run): n for n, own in enumerate(versions, start=1) for run in own}
    return [
        replace(run, settings=run.settings | {_CODE: numbers[id(run)]})
        if id(run) in numbers
        else run
        for run in runs
    ]


def _label(
    groups: list[Group], keys_by_name: dict[str, set[str]], new_names: Mapping[str, str]
) -> None:
    namesakes = Counter((name_of(group.settings), group.env) for group in groups)
    known = set()
    for group in groups:
        name, has_label = name_of(group.settings), bool(group.settings.get("label"))
        keys = sorted(keys_by_name[name] & group.settings.keys())
        details = ", ".join(f"{key.removeprefix('algo.')}={group.text(key)}" for key in keys)
        is_clear = not details or (has_label and namesakes[name, group.env] == 1)
        details = "" if is_clear else f" ({details})"
        group.label = new_names.get(name + details, new_names.get(name, name) + details)
        group.is_named = has_label or name in new_names or name + details in new_names
        known |= {name, name + details}
    if groups and (unused := sorted(set(new_names) - known)):
        hint = did_you_mean(unused[0], known)
        raise InputError(f"report.labels: nothing is named {unused[0]}. {hint}")
    for (label, env), count in Counter((group.label, group.env) for group in groups).items():
        if count > 1:
            raise InputError(f"Two variants on {env} would both be named {label}. Rename one.")


def _without_seed(run: RunRecord) -> dict[str, Any]:
    """Nor what changes no number. Seeds that each start from their own seed's run are alike."""
    settings = {k: value for k, value in run.settings.items() if k not in _CHANGE_NO_NUMBER}
    if not run.learns:
        return _of_an_evaluation(settings)
    if settings.get("compile") is True:
        settings["threads"] = 1
    if isinstance(parent := settings.get("init_from"), str):
        settings["init_from"] = re.sub(r"seed\d+", "seed*", parent)
    return settings


def _of_an_evaluation(settings: dict[str, Any]) -> dict[str, Any]:
    """All that matters to an agent that is never trained."""
    return {key: value for key, value in settings.items() if _OF_AN_EVALUATION.match(key)}


def name_of(settings: dict[str, Any]) -> str:
    return str(settings.get("label") or settings["algo.name"])


def varying_keys(runs: list[RunRecord]) -> dict[str, set[str]]:
    """By a run's label, or else its algorithm: the keys that tell it from others of that name."""
    cells, envs, trained = defaultdict(list), defaultdict(list), defaultdict[str, list[Any]](list)
    for run in runs:
        if run.folder is not None and (settings := _without_seed(run)):
            env = settings["env.id"]
            section = {key: value for key, value in settings.items() if _OF_THE_ENV.match(key)}
            cells[name_of(settings), env].append(settings)
            envs[env].append(_of_an_evaluation(section))
            trained[env] += [section] * run.learns
    of_env = {env: _differing_keys(envs[env]) | _differing_keys(trained[env]) for env in envs}
    varying: dict[str, set[str]] = defaultdict(set)
    for (algo, env), cell in cells.items():
        varying[algo] |= _differing_keys(cell) | of_env[env]
    return varying


def _differing_keys(runs: list[dict[str, Any]]) -> set[str]:
    keys = set().union(*runs)
    return {key for key in keys if len({repr(settings.get(key, ...)) for settings in runs}) > 1}


def _looks_like_another(text: str) -> bool:
    """Without its quotes, the text "1" would give its group the name of the number's."""
    try:
        json.loads(text)
    except ValueError:
        return text == _UNSET
    return True


def _order(value: Any) -> tuple[int, Any]:
    """Numbers by their size, also inside lists."""
    if isinstance(value, int | float):
        return 0, value
    return (1, list(map(_order, value))) if isinstance(value, list) else (2, str(value))
