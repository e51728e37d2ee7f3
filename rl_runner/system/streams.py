"""Standard streams that may go away: a closed terminal or pipe, or a full disk."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import Any, TextIO

from rl_runner.system.credentials import without_secrets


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


@contextmanager
def printing_to(log: Path) -> Iterator[None]:
    """For the rest of this process, and without secrets.

    What C code or a worker prints, or a secret that is met only later, is hidden at the end.
    """
    with log.open("ab") as file:
        for descriptor in (1, 2):
            os.dup2(file.fileno(), descriptor)
    discreet: Any = [_Discreet(stream) for stream in (sys.stdout, sys.stderr)]
    sys.stdout, sys.stderr = discreet
    try:
        yield
    finally:
        for stream in discreet:
            stream.flush()
        with suppress(OSError):
            text = log.read_text("utf-8", "surrogateescape")
            if (hidden := without_secrets(text)) != text:
                log.write_text(hidden, "utf-8", "surrogateescape")


class _Discreet(_Forgiving):
    def write(self, text: str) -> int:
        super().write(without_secrets(text))
        return len(text)


_results: list[TextIO] = []


@contextmanager
def stdout_kept_for_results() -> Iterator[None]:
    """Whatever Python or C prints goes to stderr. Only `result_stream` leads to stdout."""
    with ExitStack() as stack:
        results: Any = sys.stdout
        results.flush()
        with suppress(OSError):
            if results.fileno() == 1:
                kept = os.fdopen(os.dup(1), "w", encoding=results.encoding)
                stack.callback(_put_back, kept)
                os.dup2(2, 1)
                results = _Forgiving(kept)
        _results.append(results)
        stack.callback(_results.pop)
        with redirect_stdout(sys.stderr):
            yield


def result_stream() -> TextIO:
    return _results[-1] if _results else sys.stdout


def _put_back(kept: TextIO) -> None:
    if os.name == "posix":
        ctypes.CDLL(None).fflush(None)
    os.dup2(kept.fileno(), 1)
    kept.close()
