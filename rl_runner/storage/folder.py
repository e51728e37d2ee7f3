"""A run's folder: its config.yaml, run.json and run.log."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

import psutil

from rl_runner.config.train_config import TrainConfig
from rl_runner.config.yaml_files import config_to_yaml, read_stored_config
from rl_runner.errors import InputError, RunError
from rl_runner.storage.atomic import write_text
from rl_runner.storage.paths import make_folder, make_unique_folder, run_name, user_path
from rl_runner.storage.provenance import provenance
from rl_runner.storage.sources.code_copies import keep_copies
from rl_runner.storage.sources.source_record import latest_sitting
from rl_runner.storage.upgrade import FORMAT_VERSION, upgraded, upgraded_config
from rl_runner.system.credentials import without_secrets
from rl_runner.system.locks import HeldError, locked

_SECONDS_TO_LOCK = 1
_RECORD_TYPES = {
    "status": str,
    "global_step": int,
    "total_timesteps": int,
    "metrics": dict,
    "exact": bool,
    "resumes": list,
}

Status = Literal["running", "finished", "interrupted", "failed"]


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self._path = user_path(path).absolute()
        self._anchor: tuple[int, os.stat_result] | None = None
        self.record: dict[str, Any] = {}

    @property
    def path(self) -> Path:
        """Where it is now: a user may rename it, or a folder above it, while it is locked."""
        if self._anchor is not None and not _is_at(self._path, self._anchor[1]):
            opened = (f.path for f in psutil.Process().open_files() if f.fd == self._anchor[0])
            moved = Path(next(opened, self._path / "gone")).parent
            if not _is_at(moved, self._anchor[1]):
                self._anchor = None
                raise RunError(f"{self._path} was deleted, or moved to another disk")
            self._path = moved
        return self._path

    @property
    def config_path(self) -> Path:
        return self.path / "config.yaml"

    @property
    def record_path(self) -> Path:
        return self.path / "run.json"

    @property
    def metrics_path(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def log_path(self) -> Path:
        return self.path / "run.log"

    def write(self, action: Callable[[], None]) -> None:
        """Do it again if the folder moved under it."""
        while True:
            before = self.path
            try:
                return action()
            except FileNotFoundError:
                if self.path == before:
                    raise

    @classmethod
    def existing(cls, path: str | Path) -> "RunFolder":
        folder = cls(path)
        if folder.path.is_file():
            raise InputError(
                f"{path} is a file, not a run's folder. A checkpoint is checkpoint=FILE."
            )
        if not folder.path.is_dir():
            raise InputError(f"There is no folder {path}.")
        if not (folder.config_path.is_file() or folder.checkpoint("last").is_file()):
            raise InputError(f"{path} is not a run's folder: it has no config.yaml.")
        return folder

    @classmethod
    def make(cls, config: TrainConfig) -> "RunFolder":
        """The folder `run_dir`, or a new one in `output_dir`."""
        if config.run_dir is None:
            return cls(make_unique_folder(config.output_dir, run_name(config)))
        return cls(make_folder(config.run_dir, "run_dir"))

    def checkpoint(self, name: str) -> Path:
        return self.path / "checkpoints" / f"{name}.pt"

    def kept_steps(self) -> list[int]:
        """Those of the evaluations whose policy it has, each as the checkpoint of that name."""
        stems = (file.stem for file in (self.path / "checkpoints").glob("*.pt"))
        return sorted(int(stem) for stem in stems if stem.isascii() and stem.isdigit())

    def holds_files_of_a_run(self) -> bool:
        own = (self.config_path, self.record_path, self.metrics_path, self.path / "checkpoints")
        return any(path.exists() for path in own)

    def read_config(self) -> TrainConfig:
        if not self.config_path.is_file():
            raise InputError(f"{self.path} holds files of a run, but no config.yaml to go on with.")
        try:
            return TrainConfig.from_keys(self.read_keys())
        except InputError as error:
            raise InputError(f"{self.config_path} is not a run's config. {error}") from None

    def read_keys(self) -> dict[str, Any]:
        return upgraded_config(read_stored_config(self.config_path), self.config_path)

    def read_record(self) -> dict[str, Any]:
        """run.json, which a run that was killed in its first moment does not have."""
        if self.record_path.exists():
            try:
                record = dict(json.loads(self.record_path.read_bytes()))
            except (OSError, TypeError, ValueError) as error:
                raise self._unreadable_record(error) from None
            record = upgraded("run", record, self.record_path)
            for key, kind in _RECORD_TYPES.items():
                if not isinstance(record.get(key), kind):
                    raise self._unreadable_record(f"its {key} is missing or altered")
            self.record = record
        return self.record

    def _unreadable_record(self, cause: object) -> InputError:
        return InputError(
            f"{self.record_path} cannot be read ({cause}). Delete it, and resuming writes it again."
        )

    @contextmanager
    def lock(self) -> Iterator[None]:
        """The system drops the lock when its process dies, so none is ever left stale."""
        with ExitStack() as self._held:
            try:
                self._held.enter_context(locked(self.path / ".lock", _SECONDS_TO_LOCK))
            except HeldError as error:
                raise InputError(
                    f"{self.path} is in use by a running process. Stop it, or choose another "
                    f"run_dir.{error}"
                ) from None
            self._held.callback(setattr, self, "_anchor", None)
            yield

    def start(
        self,
        config: TrainConfig,
        changes: Mapping[str, str],
        facts: Mapping[str, Any],
        code: Mapping[str, Path],
    ) -> None:
        """Begin a sitting, the first or a later one. Call it inside `lock`.

        `facts` go into run.json, and the files of `code` are copied.
        """
        try:
            checksums = keep_copies(code, self.path)  # first, for the secrets that it finds
            self._start(config, changes, {**provenance(code.values()), **facts, "code": checksums})
        except OSError as error:
            raise RunError(f"{self.path} cannot be written: {error.strerror}.") from None

    def _start(
        self, config: TrainConfig, changes: Mapping[str, str], origin: dict[str, Any]
    ) -> None:
        first = {"format_version": FORMAT_VERSION, "status": "running", "started_at": _now()}
        self.sitting = {**origin, "changes": dict(changes)}
        self.previous_sitting = dict(latest_sitting(self.record))
        if self.record.get("checkpoint_step") is None:  # the run starts over, and so here
            self.record |= origin
        self.record = {**first, **origin, "exact": True, "resumes": [], **self.record}
        for of_its_end in ("findings", "random_play"):  # of a run that is now extended
            self.record.pop(of_its_end, None)
        self.record["total_timesteps"] = config.length
        # The system knows where an open file is, wherever its folder has gone.
        anchor = self._held.enter_context(self.log_path.open("ab"))
        self._anchor = anchor.fileno(), self.path.stat()
        write_text(self.config_path, config_to_yaml(config.to_keys()))
        self.set_status(
            "running", self.record.get("global_step", 0), self.record.get("metrics", {})
        )

    def note_resume(self, step: int, restarted_envs: list[int], doubts: list[str]) -> None:
        """`doubts` are the reasons why the resume is not known to be exact."""
        resume = {"at": _now(), "global_step": step, "restarted_envs": restarted_envs}
        verdict = {"exact": not doubts, "inexact_because": doubts}
        self.record["resumes"].append({**resume, **verdict, **self.sitting})
        self.record["exact"] &= not doubts
        self.record["checkpoint_step"] = step

    def doubt_last_resume(self, reason: str) -> None:
        resume = self.record["resumes"][-1]
        resume["exact"] = self.record["exact"] = False
        resume.setdefault("inexact_because", []).append(reason)

    def set_status(
        self,
        status: Status,
        step: int,
        metrics: Mapping[str, float],
        reason: str | None = None,
        at_any_cost: bool = False,
    ) -> None:
        self.record |= {
            "status": status,
            "reason": reason and without_secrets(reason),
            "global_step": step,
            "metrics": dict(metrics),
            "updated_at": _now(),
            "ended_at": None if status == "running" else _now(),
        }
        self.write_record(at_any_cost)

    def write_record(self, at_any_cost: bool = False) -> None:
        text = json.dumps(self.record, indent=2) + "\n"
        try:
            self.write(lambda: write_text(self.record_path, text))
        except OSError:
            if not at_any_cost:
                raise
            # A full disk has no room for a second file, but the blocks of this one are there.
            with suppress(OSError), self.record_path.open("r+", encoding="utf-8") as file:
                file.write(json.dumps(self.record))
                file.truncate()

    def log(self, text: str) -> None:
        with (
            suppress(OSError),  # the log must not hide the error that it is told of
            self.log_path.open("a", encoding="utf-8", errors="backslashreplace") as file,
        ):
            file.write(f"{_now()} {without_secrets(text)}\n")


def has_a_checkpoint(config: TrainConfig) -> bool:
    return config.run_dir is not None and RunFolder(config.run_dir).checkpoint("last").exists()


def findings_in(record: Mapping[str, Any]) -> list[str]:
    """Of a run.json. An unfinished run has none, and nor has one that is older than they are."""
    found = record.get("findings")
    return [str(each) for each in found] if isinstance(found, list) else []


def _is_at(path: Path, folder: os.stat_result) -> bool:
    with suppress(FileNotFoundError, NotADirectoryError):
        return os.path.samestat(path.stat(), folder)
    return False


def _now() -> str:
    return datetime.now().astimezone().isoformat(timespec="seconds")
