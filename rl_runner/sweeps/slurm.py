"""What Slurm still holds of a sweep."""

import os
import subprocess
import time
import zlib
from contextlib import suppress
from pathlib import Path

LARGEST_ARRAY = 1000
"""Slurm's MaxArraySize allows no more by default."""
_SECONDS_BETWEEN_QUERIES = 30


def submitit_folder(folder: Path) -> Path:
    """Slurm takes a % in this path for a placeholder, so it lies above any name that has one."""
    plain = next(place for place in (folder, *folder.parents) if "%" not in str(place))
    suffix = "" if plain == folder else f"-{zlib.crc32(os.fsencode(folder)):08x}"
    return plain / f".submitit{suffix}"


class SlurmQueue:
    """The jobs that submitit submits from this folder, from now on."""

    def __init__(self, folder: Path, is_used: bool) -> None:
        self.folder, self.is_used, self.earlier = folder, is_used, _slurm_ids(folder)
        self.next_look, self.held_jobs = 0.0, False

    def cancel_pending(self) -> None:
        if ids := self._ids():
            _output_of("scancel", "--state=PENDING", *ids)

    def holds_jobs(self) -> bool:
        if time.monotonic() >= self.next_look and (ids := self._ids()):
            self.next_look = time.monotonic() + _SECONDS_BETWEEN_QUERIES
            self.held_jobs = bool(_output_of("squeue", "--noheader", f"--jobs={','.join(ids)}"))
        return self.held_jobs

    def _ids(self) -> list[str]:
        # submitit_local names its folders by process ids, which to Slurm are other people's jobs.
        return sorted(_slurm_ids(self.folder) - self.earlier) if self.is_used else []


def _slurm_ids(folder: Path) -> set[str]:
    return {path.name.partition("_")[0] for path in submitit_folder(folder).glob("[0-9]*")}


def _output_of(*command: str) -> bytes:
    with suppress(OSError):
        return subprocess.run(command, capture_output=True).stdout.strip()
    return b""
