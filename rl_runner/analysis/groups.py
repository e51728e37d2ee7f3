"""Runs that differ only in their seed, and the names that tell such groups apart."""

import json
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
    """The algorithm, with its values of the keys that vary."""

    @property
    def algo(self) -> str:
        return str(self.settings["algo.name"])

    @property
    def env(self) -> str:
        return str(self.settings["env.id"])

    @property
    def scores(self) -> list[float]:
        return [run.score for run in self.runs]

    def text(self, key: str) -> str:
        value = self.settings.get(key, _UNSET)
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


@dataclass
class Study:
    groups: list[Group]
    varying_keys: list[str]
    """Keys that differ for one algorithm on one env. Not those that follow from the two."""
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
    keys_by_algo = _varying_keys(groups)
    for group in groups:
        keys = sorted(keys_by_algo[group.algo])
        details = ", ".join(f"{key.removeprefix('algo.')}={group.text(key)}" for key in keys)
        group.label = f"{group.algo} ({details})" if details else group.algo
    varying = sorted(set().union(*keys_by_algo.values()))
    groups.sort(key=lambda group: (group.env, group.algo, [_order(group, k) for k in varying]))
    return Study(groups, varying, left_out)


def _without_seed(run: RunRecord) -> dict[str, Any]:
    return {key: value for key, value in run.settings.items() if key != "seed"}


def _varying_keys(groups: list[Group]) -> dict[str, set[str]]:
    cells = defaultdict(list)
    for group in groups:
        cells[group.algo, group.env].append(group.settings)
    varying: dict[str, set[str]] = defaultdict(set)
    for (algo, _), cell in cells.items():
        for key in set().union(*cell):
            if len({repr(settings.get(key, ...)) for settings in cell}) > 1:
                varying[algo].add(key)
    return varying


def _order(group: Group, key: str) -> tuple[bool, Any]:
    value = group.settings.get(key)
    return (False, value) if isinstance(value, int | float) else (True, group.text(key))
