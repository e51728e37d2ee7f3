"""The files through which a sweep and its jobs talk, even from another machine."""

import json
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Protocol

from rl_runner.config.hidden_settings import pickled_without_secrets, unpickled_with_secrets
from rl_runner.errors import lack_of_room
from rl_runner.storage.pulse import stop_file
from rl_runner.system.credentials import without_secrets


class Work(Protocol):
    """What a launcher hands to one process."""

    def run(self, channel: "Channel") -> float:
        """Gives a score for Hydra's sweepers, or NaN."""


@dataclass
class JobState:
    status: str = "running"
    step: int = 0
    total: int = 0
    first_step: int = 0
    recent_return: float | None = None
    messages: list[str] = field(default_factory=list)
    reason: str = ""
    metrics: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Channel:
    """One launch of a sweep. The token keeps its files apart from those of an earlier launch."""

    folder: Path
    token: str
    requeues: bool = False
    """Its launcher starts a job again that a signal has stopped."""

    @property
    def stop_file(self) -> Path:
        return stop_file(self.folder, self.token)

    def stop_file_of(self, name: str) -> Path:
        """For one job, which may have no folder yet."""
        return stop_file(self.folder, f"{self.token}-{name}")

    def tells_to_stop(self, name: str) -> bool:
        return self.stop_file.exists() or self.stop_file_of(name).exists()

    @classmethod
    def with_orders(cls, folder: Path) -> list["Channel"]:
        """The launches whose jobs a cluster may still have in its queue."""
        tokens = {path.name.split("-")[1] for path in folder.glob(".order-*-*")}
        return [cls(folder, token) for token in sorted(tokens)]

    @property
    def full_disk_file(self) -> Path:
        """It is empty, since a full disk may have room for nothing else."""
        return self.folder / f".full-{self.token}"

    def note_full_disk(self) -> None:
        with suppress(OSError):
            self.full_disk_file.touch()

    def has_met_a_full_disk(self) -> bool:
        try:  # there may have been no room even for that file
            with tempfile.TemporaryFile(buffering=0, dir=self.folder) as file:
                file.write(b"-")
        except OSError as error:
            return lack_of_room(error) is not None
        return self.full_disk_file.exists()

    def state_file(self, name: str) -> Path:
        return self.folder / f".job-{self.token}-{name}"

    def submit(self, jobs: Sequence[Work]) -> None:
        for number, job in enumerate(jobs):
            self._order_file(number).write_bytes(pickled_without_secrets(job))

    def job(self, number: int) -> Work | None:
        """None if the sweep has ended, or its folder has moved."""
        with suppress(FileNotFoundError):
            return unpickled_with_secrets(self._order_file(number).read_bytes())
        return None

    def publish(self, name: str, state: JobState) -> None:
        state = replace(state, reason=without_secrets(state.reason))  # a study keeps it
        partial = self.folder / f".partial-{name}"
        try:
            partial.write_text(json.dumps(asdict(state)))
            partial.replace(self.state_file(name))
        except OSError as error:  # a run is not lost for the sake of its progress bar
            if lack_of_room(error) and state.status != "running":
                self.note_full_disk()

    def read(self, name: str) -> JobState | None:
        with suppress(OSError, ValueError):
            return JobState(**json.loads(self.state_file(name).read_text()))
        return None

    def names(self) -> list[str]:
        prefix = self.state_file("").name
        return sorted(path.name.removeprefix(prefix) for path in self.folder.glob(f"{prefix}*"))

    def clear(self, keeps_jobs: bool = True) -> None:
        """Another launch's jobs stay: a cluster may still have them in its queue."""
        for pattern in (
            ".job-*",
            ".partial-*",
            ".seat-*",
            ".full-*",
            *([] if keeps_jobs else [f".order-{self.token}-*", self.stop_file_of("*").name]),
        ):
            for path in self.folder.glob(pattern):
                path.unlink(missing_ok=True)

    def _order_file(self, number: int) -> Path:
        return self.folder / f".order-{self.token}-{number}"
