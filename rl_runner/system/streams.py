"""Standard streams that may go away: a closed terminal or pipe, or a full disk."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def forgiving_streams() -> Iterator[None]:
    """What cannot be printed is dropped, whoever prints it, and the program goes on."""
    before = sys.stdout, sys.stderr
    forgiving: Any = [_Forgiving(stream) for stream in before]
    sys.stdout, sys.stderr = forgiving
    try:
        yield
    finally:
        for stream in forgiving:
            stream.flush()
        sys.stdout, sys.stderr = before


class _Forgiving:
    def __init__(self, stream: Any) -> None:
        self._stream = open(os.devnull, "w") if stream is None else stream  # noqa: SIM115

    def write(self, text: str) -> int:
        self._try(self._stream.write, text)
        return len(text)

    def flush(self) -> None:
        self._try(self._stream.flush)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def _try(self, method: Any, *arguments: Any) -> None:
        try:
            method(*arguments)
        except OSError:
            with open(os.devnull, "w") as nowhere:  # also for C code, and for Python's last flush
                os.dup2(nowhere.fileno(), self._stream.fileno())
