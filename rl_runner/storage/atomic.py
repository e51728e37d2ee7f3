"""Files that are either the old version or the new one, whenever the process or the power dies."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_SECONDS_BETWEEN_TRIES = (0.01, 0.03, 0.1, 0.3, 1.0, 0.0)


@contextmanager
def atomic_writer(path: Path) -> Iterator[BinaryIO]:
    # A fixed name, so that what a killed process left is reused and never piles up.
    temporary = path.with_name(f".{path.name}.partial")
    try:
        with temporary.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        _replace(temporary, path)
        _sync_folder(path.parent)
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_writer(path) as file:
        file.write(text.encode())


def _replace(new: Path, old: Path) -> None:
    """Windows refuses while a reader holds the file. It lets that file be written over."""
    for pause in _SECONDS_BETWEEN_TRIES:
        try:
            new.replace(old)
            return
        except PermissionError:
            time.sleep(pause)
    with new.open("rb") as source, old.open("r+b") as target:
        shutil.copyfileobj(source, target)
        target.truncate()
        os.fsync(target.fileno())


def _sync_folder(path: Path) -> None:
    """Or a power cut could keep run.json's word of a checkpoint, and lose the checkpoint."""
    with suppress(OSError):  # Windows and some network file systems cannot
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
