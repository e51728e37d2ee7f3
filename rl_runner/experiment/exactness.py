"""The reasons why a resumed run may not be the run that was stopped. With none, it is exact."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from rl_runner.config.keys import differences
from rl_runner.envs.groups.batched import BatchedEnvs
from rl_runner.storage.sources.source_record import listed, with_verb
from rl_runner.system.object_graph import differing
from rl_runner.training.snapshots import algorithm_fingerprint, parts_added_since
from rl_runner.training.supervisor import Supervisor

_ROUNDING_KEYS = ("device", "threads", "compile")
_ONLY_READ_CONFIGS = ("hydra-core", "omegaconf")


def doubts_about(
    run: Supervisor, checkpoint: dict[str, Any], changes: Mapping[str, str], edited: list[str]
) -> list[str]:
    """`run` has just loaded `checkpoint`, under a config that departs from its by `changes`.

    `edited` names what has changed in the user's code, or in what that reads.
    """
    return [
        *_about_the_algorithm(run, checkpoint),
        *_about_the_envs(run, checkpoint, changes),
        *run.hooks.doubts,
        *[f"{with_verb(edited)} been edited"] * bool(edited),
        *_about_rounding(run, changes),
    ]


def _about_the_algorithm(run: Supervisor, checkpoint: dict[str, Any]) -> Iterator[str]:
    if added := parts_added_since(checkpoint, run.algorithm):
        yield f"the checkpoint is older than {listed(added)}, which starts as in a new run"
    saved = checkpoint["fingerprint"]
    if saved and not added and (lost := differing(saved, algorithm_fingerprint(run.algorithm))):
        yield f"the algorithm's {listed(lost)} may not be as it was, since not all of it is saved"
    native = checkpoint["native"]
    if native["changes"] and not native["obstacle"]:
        yield "native code has had to follow changes that were made in Python"


def _about_the_envs(
    run: Supervisor, checkpoint: dict[str, Any], changes: Mapping[str, str]
) -> Iterator[str]:
    collector = run.collector
    if isinstance(collector.envs, BatchedEnvs) and collector.astray.any():
        yield "the vector env does not save itself with a state_dict, and starts fresh episodes"
    elif astray := round(np.mean(collector.astray) * run.config.num_envs):  # a team has many rows
        yield (
            f"{astray} of {run.config.num_envs} envs did not play their episodes again as before, "
            "and go on from a fresh one"
        )
    if collector.changed:
        is_replayed = not isinstance(collector.envs, BatchedEnvs)
        how = "came out otherwise in replaying the last episodes" if is_replayed else "is not saved"
        yield f"{listed(collector.changed)} {how}"
    if collector.hidden:
        yield f"{listed(collector.hidden)} lasts across episodes and cannot be compared"
    if "env_workers" in changes and any(checkpoint["trainer"]["source"]["collector"]["globals"]):
        yield "env_workers has changed, and the envs may draw from global generators"


def _about_rounding(run: Supervisor, changes: Mapping[str, str]) -> Iterator[str]:
    if run.config.device != "cpu":
        yield "a GPU does not repeat its sums bit for bit"
    before, now = run.folder.previous_sitting, run.folder.sitting
    if not before:
        yield "run.json was lost, and with it the versions that the run began under"
    changed = {key: change for key, change in changes.items() if key in _ROUNDING_KEYS}
    if run.config.compile:
        changed.pop("threads", None)
    for section in ("versions", "machine"):
        old, new = before.get(section) or {}, now[section]
        shared = [name for name in new if name in old and name not in _ONLY_READ_CONFIGS]
        changed |= differences({n: old[n] for n in shared}, {n: new[n] for n in shared})
    if changed:
        causes = ", ".join(f"{key} {change}" for key, change in changed.items())
        yield f"rounding may differ with {causes}"
