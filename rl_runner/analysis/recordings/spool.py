"""Rows wait on disk, since episodes come interleaved and the last step may bring a new column."""

import pickle
import secrets
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from rl_runner.errors import RunError

_SETUP = """
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
CREATE TABLE rows (episode, step, cells, arrays, PRIMARY KEY (episode, step));
"""


class Spool:
    """SQLite keeps them in order, with a cache of a fixed size."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / f".rows-{secrets.token_hex(4)}.partial"
        # No other process opens it, and a cluster's file system may have no locks.
        self._store = sqlite3.connect(f"{self._path.as_uri()}?nolock=1", uri=True)
        self._store.executescript(_SETUP)
        with suppress(OSError):  # so that a kill leaves nothing. Windows keeps an open file
            self._path.unlink()

    def add(self, episode: int, step: int, cells: Any, arrays: dict[str, np.ndarray]) -> None:
        packed = zlib.compress(pickle.dumps(arrays), 1) if arrays else None
        row = episode, step, pickle.dumps(cells), packed
        try:
            self._store.execute("INSERT INTO rows VALUES (?, ?, ?, ?)", row)
        except sqlite3.OperationalError as error:
            raise RunError(
                f"the recording cannot be written in {self._path.parent} ({error}). Make room "
                "there, or lower eval_episodes"
            ) from None

    def cells(self, episode: int) -> Iterator[Any]:
        query = "SELECT cells FROM rows WHERE episode = ? ORDER BY step"
        return (pickle.loads(cells) for (cells,) in self._store.execute(query, [episode]))

    def arrays(self, episode: int, step: int) -> dict[str, np.ndarray]:
        query = "SELECT arrays FROM rows WHERE episode = ? AND step = ?"
        (packed,) = self._store.execute(query, [episode, step]).fetchone()
        return pickle.loads(zlib.decompress(packed))

    def close(self) -> None:
        self._store.close()
        self._path.unlink(missing_ok=True)
