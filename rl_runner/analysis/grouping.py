"""Runs that differ only in their seed, and the names that tell such groups apart."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

from rl_runner.analysis.reading import RunRecord

_UNSET = "unset"


@dataclass
class Group:
    settings: dict[str, Any]
    runs: list[RunRecord] = field(default_factory=list)
    label: str = ""
    """The algorithm, with the values that it sets of the keys that vary."""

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
    def stopped_early(self) -> int:
        return sum(run.stopped_early for run in self.runs)

    def text(self, key: str) -> str:
        value = self.settings.get(key, _UNSET)
        if isinstance(value, str) and not (key in self.settings and _looks_like_another(value)):
            return value
        return json.dumps(value, ensure_ascii=False, default=str)


@dataclass
class Study:
    groups: list[Group]
    varying_keys: list[str]
    """Keys that differ for one algorithm on one env, or in one env itself. Not those that follow
    from the algorithm and the env, as a preset's do."""
    left_out: list[RunRecord]


def group_runs(runs: list[RunRecord]) -> Study:
    by_settings: dict[str, dict[int, RunRecord]] = defaultdict(dict)
    left_out = []
    for run in runs:
        if run.status != "finished":
            left_out.append(run)
            continue
        seeds = by_settings[repr(sorted(_without_seed(run).items()))]
        first = seeds.setdefault(run.settings["seed"], run)
        if first is not run:  # counted twice, it would narrow the interval for nothing
            reason = f"the same settings and seed as {first.name}"
            left_out.append(replace(run, status="repeated", reason=reason))
    members = ([seeds[seed] for seed in sorted(seeds)] for seeds in by_settings.values())
    groups = [Group(_without_seed(group[0]), group) for group in members]
    # A variant is still told from the others while they are unfinished.
    keys_by_algo = _varying_keys([_without_seed(run) for run in runs if run.settings])
    for group in groups:
        keys = sorted(keys_by_algo[group.algo] & group.settings.keys())
        details = ", ".join(f"{key.removeprefix('algo.')}={group.text(key)}" for key in keys)
        group.label = f"{group.algo} ({details})" if details else group.algo
    varying = sorted(set().union(*(keys_by_algo[group.algo] for group in groups)))
    groups.sort(
        key=lambda group: (group.env, group.algo, [_order(group.settings.get(k)) for k in varying])
    )
    return Study(groups, varying, left_out)


def _without_seed(run: RunRecord) -> dict[str, Any]:
    """Nor what changes no number. Seeds that each start from their own seed's run are alike."""
    settings = {k: value for k, value in run.settings.items() if k not in ("seed", "logger")}
    if isinstance(parent := settings.get("init_from"), str):
        settings["init_from"] = re.sub(r"seed\d+", "seed*", parent)
    return settings


def _varying_keys(runs: list[dict[str, Any]]) -> dict[str, set[str]]:
    cells, envs = defaultdict(list), defaultdict(list)
    for settings in runs:
        cells[settings["algo.name"], settings["env.id"]].append(settings)
        envs[settings["env.id"]].append({k: v for k, v in settings.items() if k.startswith("env.")})
    of_env = {env: _differing_keys(sections) for env, sections in envs.items()}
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
