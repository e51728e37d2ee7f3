"""How a run or a sweep shows that it lives, and is asked to stop: by two files in its folder.

Files reach every machine that shares the disk, and reading them needs no lock.
"""

import json
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

import psutil

PULSE_NAME = ".pulse"
SECONDS_OF_SILENCE = 120
"""After which a process is taken for dead. NFS may show a file as it was a minute ago."""
_SECONDS_BETWEEN_BEATS = 2
_SECONDS_BETWEEN_LOOKS = 0.2


def new_token() -> str:
    return secrets.token_hex(4)


def stop_file(folder: Path, token: str) -> Path:
    """The token is that of one sitting, so no later one takes the request for its own."""
    return folder / f".stop-{token}"


@dataclass(frozen=True)
class Beat:
    token: str
    machine: str
    process: int
    inode: int
    """Of the folder, since a copy of it has the file too."""
    news: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: str | Path) -> "Beat | None":
        with suppress(OSError, TypeError, ValueError), open(f"{folder}/{PULSE_NAME}", "rb") as file:
            beat = cls(**json.load(file))
            if str(beat.token).isalnum() and beat.process > 0 and isinstance(beat.news, dict):
                return beat
        return None

    def has_ended(self, folder: str | Path) -> bool:
        """For certain, which only its own machine can tell."""
        if self.machine != _this_machine():
            return False
        try:
            is_a_copy = os.stat(folder).st_ino != self.inode
            return is_a_copy or psutil.Process(self.process).status() == psutil.STATUS_ZOMBIE
        except (FileNotFoundError, psutil.NoSuchProcess):
            return True
        except (OSError, psutil.Error):
            return False


class Pulse:
    """It beats from a thread, and so through a long update, an evaluation or a slow env."""

    def __init__(self, on_request: Callable[[], None], token: str | None = None) -> None:
        """Whoever gives the `token` shares its stop file with others, and deletes that file."""
        self.on_request, self.token, self.shares_request = on_request, token or new_token(), token
        self.news: Callable[[], dict[str, Any]] = dict
        self._next_beat = 0.0

    @contextmanager
    def beating(self, folder: Path) -> Iterator["Pulse"]:
        """Call it with the folder's lock."""
        with ExitStack() as stack:
            self._inode, self._base, self._opened = folder.stat().st_ino, folder, None
            if os.name == "posix":  # where a folder may be renamed while it is in use
                self._base, self._opened = Path(), os.open(folder, os.O_RDONLY)
                stack.callback(os.close, self._opened)
            self._pulse, self._partial = (self._base / (PULSE_NAME + e) for e in ("", ".partial"))
            self._request = stop_file(self._base, self.token)
            stack.callback(self._clear)
            self._beat()
            stack.enter_context(repeating(self._look))
            yield self

    def _look(self) -> None:
        with suppress(OSError):
            os.stat(self._request, dir_fd=self._opened)
            self.on_request()
        if time.monotonic() >= self._next_beat:
            self._beat()

    def _beat(self) -> None:
        self._next_beat = time.monotonic() + _SECONDS_BETWEEN_BEATS
        beat = Beat(self.token, _this_machine(), os.getpid(), self._inode, self.news())
        opener = partial(os.open, mode=0o666, dir_fd=self._opened)
        with suppress(OSError):  # a run is not lost for the sake of those who watch it
            with open(self._partial, "w", opener=opener) as file:
                json.dump(asdict(beat), file)
            os.replace(self._partial, self._pulse, src_dir_fd=self._opened, dst_dir_fd=self._opened)

    def _clear(self) -> None:
        for path in (self._pulse, self._partial, *[self._request] * (not self.shares_request)):
            with suppress(OSError):
                os.unlink(path, dir_fd=self._opened)


@contextmanager
def repeating(look: Callable[[], None]) -> Iterator[None]:
    """A thread calls it a few times a second."""
    is_over = threading.Event()

    def repeat() -> None:
        while not is_over.wait(_SECONDS_BETWEEN_LOOKS):
            look()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()


@cache
def _this_machine() -> str:
    """Where a process id means one thing. Containers, and machines too, may share a name."""
    parts = [socket.gethostname()]
    with suppress(OSError):
        parts.append(Path("/proc/sys/kernel/random/boot_id").read_text()[:8])
        parts.append(str(os.stat("/proc/self/ns/pid").st_ino))
    return " ".join(parts)
