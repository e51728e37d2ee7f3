"""Which files the user's code reads and writes while rl_runner runs it, as Python reports them."""

import importlib.util
import os
import sys
import threading
from collections import Counter, defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path
from types import FrameType
from typing import Any

from rl_runner.storage.sources.user_code import (
    TEXTS_AT_IMPORT,
    TOOLS,
    digest_of,
    is_users,
    outline_of,
)

ABSENT = "absent"
_EVENTS = frozenset({"open", "os.listdir", "os.scandir", "os.rename", "os.putenv", "ctypes.dlopen"})
_SYSTEM_FOLDERS = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/share/", "/usr/lib/")
_MOST_BYTES_TO_READ = 64 * 2**20
AT_IMPORT = "<module>"
_ALWAYS_CHANGING = 3

Function = tuple[str, str]
"""Its file and its name."""
WORKERS: Function = "", "<workers>"


@dataclass
class _Reader:
    """One function of the user's."""

    modules: set[str] = field(default_factory=set)
    """Its own, and those of its callers."""
    files: dict[str, str] = field(default_factory=dict)
    imports: dict[str, str] = field(default_factory=dict)
    """Files too, which Python reads only once."""
    is_recent: bool = False
    has_read_again: bool = False


ENV_PACKAGES: set[str] = set()
"""Installed packages whose reads count like those of the user's code."""
_readers: defaultdict[Function, _Reader] = defaultdict(_Reader)
_written: set[str] = set()
_changes: Counter[str] = Counter()
_busy = threading.local()


@cache
def watch_files() -> None:
    """From now on: Python cannot take an audit hook back. It slows tracing by a few percent."""
    sys.addaudithook(_on_event)


def files_read(modules: Collection[str], functions: Collection[Function]) -> dict[str, str]:
    """What those modules have read since the last run, and what `functions` may have kept."""
    read: dict[str, str] = {}
    for function, reader in list(_readers.items()):
        was_imported = function[1] == AT_IMPORT and function[0] in read
        is_recent = reader.is_recent and not reader.modules.isdisjoint(modules)
        if is_recent or was_imported or function in functions:
            read |= reader.files | reader.imports
    return read


def outputs() -> set[str]:
    """The paths that have been written, and the environment variables that have been set."""
    return _written | {path for path, count in _changes.items() if count >= _ALWAYS_CHANGING}


def all_traffic() -> tuple[dict[str, str], set[str]]:
    return files_read((), _readers), outputs()


def take_in(read: dict[str, str], written: set[str]) -> None:
    """A worker's, for the run that is going on."""
    _readers[WORKERS].files |= read
    _readers[WORKERS].has_read_again = True
    _written.update(written)


def count_changes_from_here() -> None:
    """As a run begins. A file that keeps changing between reads is a simulator's output."""
    _changes.clear()


def forget_file(path: str) -> None:
    """It has turned out to be a run's own, or a scratch file."""
    for reader in list(_readers.values()):
        reader.files.pop(path, None)


def forget_traffic() -> None:
    """After a run. A function that read no file twice may keep what it read for the next run."""
    for (_, name), reader in list(_readers.items()):
        if reader.has_read_again and name != AT_IMPORT:
            reader.files.clear()
        reader.is_recent = reader.has_read_again = False
    _written.clear()


def file_digest(path: str) -> str:
    """For a folder, of the names in it."""
    with suppress(OSError):
        if os.path.isdir(path):
            names = [name for name in os.listdir(path) if not name.startswith((".", "__pycache__"))]
            return digest_of(repr(sorted(names)).encode())
        if os.path.isfile(path):  # reading a pipe would take what is in it
            status = os.stat(path)
            if status.st_size > _MOST_BYTES_TO_READ:
                return digest_of(f"{status.st_size} {status.st_mtime}".encode())
            return _digest_of_contents(path, status.st_size, status.st_ctime_ns, status.st_mtime_ns)
    return ABSENT


@lru_cache(maxsize=4096)
def _digest_of_contents(path: str, *signature: int) -> str:
    contents = Path(path).read_bytes()
    return outline_of(contents).digest if path.endswith(".py") else digest_of(contents)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _EVENTS and not getattr(_busy, "is_set", False):
        _busy.is_set = True
        try:
            with suppress(OSError, TypeError, ValueError):  # it would be raised in the caller
                _note(event, arguments, sys._getframe(1))
        finally:
            _busy.is_set = False


def _note(event: str, arguments: tuple[Any, ...], frame: FrameType) -> None:
    name = os.fsdecode(arguments[event == "os.rename"])
    path, caller = os.path.abspath(name), frame.f_globals.get("__name__", "")
    if "site-packages" in path or path.startswith(_SYSTEM_FOLDERS) or caller == "tokenize":
        return  # tokenize reads sources for warnings and tracebacks
    if is_import := caller.startswith(("importlib", "_frozen_importlib")):
        if event != "open" or arguments[1] != "r":
            return
        path = importlib.util.source_from_cache(path) if path.endswith(".pyc") else path
        if not is_users(path):
            return
        TEXTS_AT_IMPORT[Path(path)] = Path(path).read_bytes()
        _readers.pop((path, AT_IMPORT), None)
    elif event in ("os.rename", "os.putenv") or (
        event == "open" and arguments[2] & (os.O_WRONLY | os.O_CREAT)
    ):
        if _is_for_a_run(frame):
            _written.add(name if event == "os.putenv" else path)
        return
    key, modules = _reader_at(frame)
    if key is not None and is_users(path):
        reader, digest = _readers[key], file_digest(path)
        reader.has_read_again |= path in reader.files
        _changes[path] += reader.files.get(path, digest) != digest
        (reader.imports if is_import else reader.files)[path] = digest
        reader.is_recent = True
        reader.modules |= modules


def _is_for_a_run(frame: FrameType | None) -> bool:
    """What rl_runner stores itself, such as a checkpoint, may be another run's input."""
    while frame is not None:
        if (module := frame.f_globals.get("__name__") or "").startswith("rl_runner."):
            return not module.startswith("rl_runner.storage.")
        frame = frame.f_back
    return False


def _reader_at(frame: FrameType | None) -> tuple[Function | None, set[str]]:
    """The user's code counts where rl_runner has called it, and while it is imported."""
    key, modules, callers = None, set[str](), list[FrameType]()
    while frame is not None:
        module = frame.f_globals.get("__name__") or "__main__"
        is_import = frame.f_code.co_name == AT_IMPORT and module != "__main__"
        is_own = module == "__main__" or is_users(frame.f_globals.get("__file__"))
        if is_own or (module.partition(".")[0] in ENV_PACKAGES and not is_import):
            callers.append(frame)
        elif not (callers or modules) and (is_import or module.partition(".")[0] in TOOLS):
            break  # a library reads its own settings
        if callers and ((is_own and is_import) or module.startswith("rl_runner.")):
            code = (frame if is_own else callers[0]).f_code
            key = key or (code.co_filename, code.co_name)
            modules |= {caller.f_globals.get("__name__") or "__main__" for caller in callers}
            modules |= ENV_PACKAGES & {name.partition(".")[0] for name in modules}
            callers = []
        frame = frame.f_back
    return key, modules
