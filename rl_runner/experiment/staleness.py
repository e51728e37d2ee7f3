"""Keeping a run's record of its sources, and refusing a result whose sources have changed."""

import json
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from rl_runner.config.train_config import TrainConfig
from rl_runner.envs.making.given import NONE_GIVEN, GivenEnvs
from rl_runner.errors import InputError
from rl_runner.experiment.planning import make_plan
from rl_runner.experiment.sources import SourceKeeper, Survey, code_on_disk
from rl_runner.registry import get_algorithm_spec
from rl_runner.storage.folder import RunFolder, has_a_checkpoint
from rl_runner.storage.sources.code_copies import keep_copies
from rl_runner.storage.sources.definitions import Definitions
from rl_runner.storage.sources.source_record import (
    changed_sources,
    latest_sitting,
    listed,
    sources_of,
    with_verb,
)

_TRAINING_PER_UPDATE = 200


class RecordingFolder(RunFolder):
    """Brings the sources in run.json up to date whenever it writes that file."""

    keeper: SourceKeeper | None = None
    _next_update = 0.0

    def write_record(self, at_any_cost: bool = False) -> None:
        started, copied = time.monotonic(), self.sitting["code"]
        if self.keeper and (self.record["status"] != "running" or started >= self._next_update):
            with suppress(OSError):  # the status matters more
                self.keeper.update(self.path)
                late = {p: file for p, file in self.keeper.late_modules.items() if p not in copied}
                copied.update(keep_copies(late, self.path))
            self._next_update = started + _TRAINING_PER_UPDATE * (time.monotonic() - started)
        super().write_record(at_any_cost)


def changes_since_run(
    record: Mapping[str, Any],
    config: TrainConfig,
    given: GivenEnvs = NONE_GIVEN,
    callbacks: Sequence[Any] = (),
) -> list[str]:
    sitting = latest_sitting(record)
    before, survey = sources_of(sitting), Survey(config, given, callbacks)
    now = survey.sources(before if "sources" in sitting else {})
    if changed_sources(before, now) and not changed_sources(before, now | {"definitions": {}}):
        with suppress(InputError):  # the run's values were noted after its env was first made
            make_plan(config.with_overrides({"compile": False}), runs_here=False, given=given)
        now = Survey(config, given, callbacks).sources(before)
    known = before.get("definitions", survey.callbacks).keys() | before.get("state", {})
    return [*changed_sources(before, now), *(n for n in survey.callbacks if n not in known)]


def require_same_run(
    folder: RunFolder, config: TrainConfig, given: GivenEnvs, callbacks: Sequence[Any]
) -> None:
    if changed := changes_since_run(folder.read_record(), config, given, callbacks):
        raise InputError(
            f"{folder.path} holds a finished run, and {with_verb(changed)} changed since, so its "
            "result is an old one.\nTo train again, choose another run_dir or delete that folder. "
            "mode=report and load_results still read it, and its code/ has the files that it ran."
        )


def require_same_runs(root: Path, runs: Iterable[Path], way_out: str) -> None:
    """Of a sweep or a study. A run that failed is left out, since mending it is an edit."""
    changes: dict[str, list[str]] = {}
    stale: dict[str, list[str]] = {}
    for folder in map(RunFolder, runs):
        record = folder.read_record()
        if record.get("checkpoint_step") is None or record["status"] == "failed":
            continue
        if (key := json.dumps(sources_of(latest_sitting(record)))) not in changes:
            changes[key] = changes_since_run(record, folder.read_config())
        if changes[key]:
            stale[folder.path.relative_to(root).as_posix()] = changes[key]
    if stale:
        names = list(dict.fromkeys(name for names in stale.values() for name in names))
        raise InputError(
            f"{with_verb(names)} changed since {listed(list(stale))} in {root} ran, so old and "
            f"new results would be mixed.\n{way_out}"
        )


def require_code_unchanged(code: dict[str, str]) -> None:
    """`code` is as a command found it, which may be hours before one of its jobs starts."""
    if edited := changed_sources({"code": code}, {"code": code_on_disk(code)}):
        raise InputError(
            f"{with_verb(edited)} been edited since the command began, so this run would differ "
            "from the others. Undo the edit and resume, or start again with another run_dir."
        )


def require_class_as_defined(name: str, held: type, holder: str) -> None:
    """A config or an agent keeps its class when a cell is run again, and runs go by the name."""
    if (now := get_algorithm_spec(name).source) is not held and _digests(now) != _digests(held):
        raise InputError(
            f"{held.__name__} has been defined again, with other code, since this {holder} was "
            f"made. Make the {holder} again. To keep both versions, give each a name of its own."
        )


def _digests(kind: type) -> dict[str, str]:
    (definitions := Definitions()).add("", kind)
    return definitions.digests


def require_loaded_as_on_disk(survey: Survey) -> str | None:
    """Gives a warning for a program that goes on with the code that it was started with."""
    in_use = survey.code_in_use()
    if not (edited := changed_sources({"code": in_use}, {"code": code_on_disk(in_use)})):
        return None
    news = f"{with_verb(edited)} been edited since this process imported it"
    is_interactive = survey.script is None or sys.flags.interactive
    # Workers would import the new text. A run that has begun is never kept from going on.
    if (is_interactive or survey.config.env_workers) and not has_a_checkpoint(survey.config):
        raise InputError(
            f"{news}, so the old code would run. Use importlib.reload, or restart Python."
        )
    return f"{news}, and this run uses the old code."
