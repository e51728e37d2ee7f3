"""Runs that rested on different code: which are kept apart, and what a report says of them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rl_runner.analysis.reading import RunRecord
from rl_runner.storage.sources.source_record import (
    differing_sources,
    edits_within,
    latest_sitting,
    sources_of,
)

_MOST_NAMED = 6


def versions_among(runs: Sequence[RunRecord]) -> list[list[RunRecord]]:
    """Runs of one config, in the sets that may be averaged. The set that began first is first."""
    runs = sorted(runs, key=lambda run: str(run.record.get("started_at", "")))
    versions = _alike(runs)
    seeds = [seed for version in versions for seed in {run.settings["seed"] for run in version}]
    if len(set(seeds)) < len(seeds):  # a seed was run again, after some change
        return versions
    versions = _alike(runs, "code", "definitions")
    # A value of a script that differs in every run may well follow from the seed.
    return versions if len(versions) < len(runs) else _alike(runs, "code")


def differences_among(groups: Mapping[tuple[str, str], Sequence[RunRecord]]) -> Iterator[str]:
    """Sentences for a table's note. The groups are by their label and their env."""
    by_env, by_label = defaultdict[str, list[str]](list), defaultdict[str, list[Any]](list)
    for (label, env), runs in groups.items():
        by_env[env].append(label)
        by_label[label].append(_record_of(runs[0], "code"))
        if names := differing_sources(run.record for run in runs):
            yield f"On {env}, the seeds of {label} ran different versions of {_some(names)}."
    for env, labels in by_env.items():
        firsts = {label: groups[label, env][0].record for label in labels}
        if names := differing_sources(firsts.values()):
            differing = [
                label
                for label, own in firsts.items()
                if any(differing_sources([own, other]) for other in firsts.values())
            ]
            yield f"On {env}, {_some(differing)} ran different versions of {_some(names)}."
    for label, records in by_label.items():
        if names := differing_sources(records):
            yield f"From env to env, {label} ran different versions of {_some(names)}."
    edits = {run.name: edits_within(run.record) for runs in groups.values() for run in runs}
    if edited := [name for name in edits if edits[name]]:
        names = list(dict.fromkeys(source for name in edited for source in edits[name]))
        yield f"{_some(names)} changed in the course of {_some(edited)}."


def _alike(runs: Sequence[RunRecord], *kinds: str) -> list[list[RunRecord]]:
    """By those kinds of sources, or else by all."""
    if not differing_sources(_record_of(run, *kinds) for run in runs):
        return [list(runs)]
    versions: list[list[RunRecord]] = []
    for run in runs:
        for version in versions:
            if not differing_sources(_record_of(each, *kinds) for each in [*version, run]):
                version.append(run)
                break
        else:
            versions.append([run])
    return versions


def _record_of(run: RunRecord, *kinds: str) -> dict[str, Any]:
    sources = sources_of(latest_sitting(run.record))
    # The interpreter says whether digests of bytecode can be compared.
    return {"sources": {kind: sources.get(kind, {}) for kind in (*(kinds or sources), "python")}}


def _some(names: Sequence[str]) -> str:
    *firsts, last = names
    if len(names) > _MOST_NAMED:
        firsts, last = firsts[: _MOST_NAMED - 1], f"{len(names) - _MOST_NAMED + 1} more"
    return f"{', '.join(firsts)} and {last}" if firsts else last
