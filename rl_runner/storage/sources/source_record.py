"""What a result rests on besides its config, as run.json holds it, and how two such differ."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

Sources = dict[str, dict[str, str]]
"""Digests by kind and by name. Two digests agree if they share one of their words.

- code: the user's modules, by their path under code/.
- files: what that code read, by its path from the working folder.
- definitions: functions, classes and values as the process holds them.
- state: what running changes. A number that a script sets has its first value's digest.
- packages, variables: the installed packages and the environment variables that it uses.
- data: the files or arrays of `data.path`.
- weights: the checkpoint of `init_from`.
- python, folder: the interpreter and the working folder, as names without a digest.
"""

DIGEST_LENGTH = 16
DATA_LABEL = "the data in data.path"
_LABELS = {
    "data": DATA_LABEL,
    "packages": "the package {}",
    "variables": "the environment variable {}",
}
_OWN_TO_A_RUN = re.compile(
    r"(seed|(run|out|output|log|save|result|exp|job)s?_?(dir|folder|path|file|name))s?\W*$",
    re.IGNORECASE,
)


def latest_sitting(record: Mapping[str, Any]) -> Mapping[str, Any]:
    return [record, *record.get("resumes", [])][-1]


def sources_of(sitting: Mapping[str, Any]) -> Sources:
    """The checksums of the copies in code/ stand in where there is nothing finer."""
    copies = {place: text[:DIGEST_LENGTH] for place, text in (sitting.get("code") or {}).items()}
    copies.pop("__main__.py", None)  # a script holds much that a run does not use
    return sitting.get("sources") or {"code": copies}


def changed_sources(before: Sources, now: Sources) -> list[str]:
    """What only one side has is no change: what brought it in has changed, or has not run yet."""
    return list(
        dict.fromkeys(
            _LABELS.get(kind, "{}").format(name)
            for kind, digests in before.items()
            for name, digest in digests.items()
            if digest
            and {*digest.split()}.isdisjoint(now.get(kind, {}).get(name, digest).split())
            and not (kind == "definitions" and _is_told_by_its_file(name, before, now))
        )
    )


def differing_sources(records: Iterable[Mapping[str, Any]]) -> list[str]:
    """What two of these runs used in different versions. Each may have its own seed and paths."""
    first: Sources = {}
    names = []
    for record in records:
        own = dict(sources_of(latest_sitting(record)))
        for kind in own.keys() & {"definitions", "state", "variables"}:
            own[kind] = {n: d for n, d in own[kind].items() if not _OWN_TO_A_RUN.search(n)}
        names += changed_sources(first, own)
        first = {kind: own.get(kind, {}) | first.get(kind, {}) for kind in first | own}
    return list(dict.fromkeys(names))


def edits_within(record: Mapping[str, Any]) -> list[str]:
    """What changed between the sittings of one run."""
    return differing_sources([{**record, "resumes": []}, *record.get("resumes", [])])


def listed(names: list[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")


def with_verb(names: list[str]) -> str:
    return f"{listed(names)} {'has' if len(names) == 1 else 'have'}"


def _is_told_by_its_file(name: str, before: Sources, now: Sources) -> bool:
    """`my_envs:Maze.step` adds nothing if my_envs.py has changed, or Python's bytecode has."""
    module, is_in_a_module, _ = name.partition(":")
    stem = module.replace(".", "/")
    if is_in_a_module and before.get("python") != now.get("python"):
        return True
    return bool(is_in_a_module) and any(
        changed_sources({"code": {place: before["code"][place]}}, now)
        for place in before.get("code", {}).keys() & {f"{stem}.py", f"{stem}/__init__.py"}
    )
