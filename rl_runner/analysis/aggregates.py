"""Variants across envs: their normalised scores, IQM curves and performance profiles."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rl_runner.analysis.curves import aligned
from rl_runner.analysis.grouping import Group, Study
from rl_runner.analysis.normalizing import (
    Scale,
    read_reference,
    scale_of_last_scores,
    scale_of_whole_curves,
)
from rl_runner.analysis.statistics import Curve, iqm_across, iqm_curve, performance_profile
from rl_runner.config.report_settings import ReportSettings

_MOST_POINTS = 50
_NEARLY_EQUAL = 1.05  # a run may end a rollout past its budget


@dataclass(frozen=True)
class Aggregate:
    variants: dict[str, dict[str, Group]]
    """By label and then by env. The one with the highest IQM is first."""
    envs: list[str]
    """Those that are added up: none, if there is just one and no reference."""
    scale: Scale
    settings: ReportSettings
    has_unfinished: bool
    """The report has such runs, which take no part here."""

    @classmethod
    def of(cls, study: Study, settings: ReportSettings) -> "Aggregate":
        groups = [group for group in study.groups if group.has_scores]
        if settings.reference is None:
            scale = scale_of_last_scores(groups)
        else:
            scale = read_reference(settings.reference, {group.env for group in groups})
        variants: dict[str, dict[str, Group]] = defaultdict(dict)
        for group in groups:
            variants[group.label][group.env] = group

        def overall(label: str) -> float:
            return iqm_across(*(scale.normalized(e, g.scores) for e, g in variants[label].items()))

        ranked = {label: variants[label] for label in sorted(variants, key=lambda v: -overall(v))}
        envs = sorted({group.env for group in groups if group.learns} or {g.env for g in groups})
        envs = envs if len(envs) > 1 or settings.reference else []
        return cls(ranked, envs, scale, settings, any(g.unfinished for g in study.all_groups))

    @cached_property
    def complete(self) -> dict[str, list[Group]]:
        """The variants that ran on every env, with a group for each."""
        return {
            label: [groups[env] for env in self.envs]
            for label, groups in self.variants.items()
            if self.envs and groups.keys() >= set(self.envs)
        }

    def scores(self, label: str) -> list[np.ndarray]:
        return [self.scale.normalized(group.env, group.scores) for group in self.complete[label]]

    def profile(self, label: str) -> Curve:
        return performance_profile(self.scores(label))

    @cached_property
    def curve_scale(self) -> Scale:
        groups = [group for own in self.variants.values() for group in own.values()]
        return self.scale if self.settings.reference else scale_of_whole_curves(groups)

    @cached_property
    def spans(self) -> dict[str, float]:
        """Each env's longest run, if those differ. The curves then go by shares of it."""
        spans = dict.fromkeys(self.envs, 0.0)
        for group in (group for own in self.complete.values() for group in own if group.learns):
            spans[group.env] = max(spans[group.env], *(max(r.curve or [0]) for r in group.runs))
        return spans if max(spans.values()) > _NEARLY_EQUAL * min(spans.values()) else {}

    def curve(self, label: str) -> Curve:
        """Where all of its runs have been measured. A controller's has one place, 0."""
        groups = self.complete[label]
        runs = [
            replace(run, curve={x / (self.spans.get(g.env) or 1): y for x, y in run.curve.items()})
            if g.learns
            else replace(run, curve={0: run.score})
            for g in groups
            for run in g.runs
        ]
        places, values = aligned(runs, self.settings.smooth)
        if not len(places):
            return Curve(places, places)
        kept = np.linspace(0, len(places) - 1, min(len(places), _MOST_POINTS)).round().astype(int)
        tasks = np.split(values[:, kept], np.cumsum([len(group.runs) for group in groups])[:-1])
        return iqm_curve(places[kept], list(map(self.curve_scale.normalized, self.envs, tasks)))
