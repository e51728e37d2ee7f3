"""The C++ compiler, and the per-user cache of what it built."""

import ctypes
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch
from platformdirs import user_cache_path

from rl_runner.errors import InputError
from rl_runner.system.locks import locked

_FOR_X86 = ("-march=native", "-mprefer-vector-width=512")
# No fast-math: sums keep their order and NaNs stay NaNs, so a run repeats exactly.
_FLAGS = (
    "-std=c++17",
    "-O2",
    "-ftree-vectorize",
    "-ffp-contract=fast",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-fno-strict-aliasing",  # the arena holds one type after another
    "-fwrapv",  # whole numbers overflow as they do in torch
    "-fno-exceptions",
    "-fPIC",
    "-w",
    *(_FOR_X86 if platform.machine() in ("x86_64", "AMD64") else ["-mcpu=native"]),
)
_SECONDS_TO_WAIT = 120


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    target: str
    """Its predefined macros, which name its version and every feature of this CPU that it uses."""

    @property
    def identity(self) -> str:
        return f"{Path(self.command[0]).name} {_digest(self.target.encode())[:8]}"

    def entry_for(self, source: str) -> Path:
        key = _digest("\n".join([source, *self.command, self.target, torch.__version__]).encode())
        return user_cache_path("rl_runner") / "native" / f"{key[:32]}.so"

    def has_built(self, source: str) -> bool:
        return _is_whole(self.entry_for(source))

    def load(self, source: str) -> ctypes.PyDLL:
        """The library for `source`, built now unless the cache holds it undamaged."""
        entry = self.entry_for(source)
        try:
            if not _is_whole(entry):
                entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                with locked(entry.with_suffix(".lock"), _SECONDS_TO_WAIT):
                    if not _is_whole(entry):  # else another job built it meanwhile
                        self._build(source, entry)
            return ctypes.PyDLL(str(entry))
        except OSError:  # a cache that is read-only or full must not stop a run
            return self._load_uncached(source)

    @cache  # noqa: B019 (compilers live as long as the process)
    def _load_uncached(self, source: str) -> ctypes.PyDLL:
        with tempfile.TemporaryDirectory() as folder:
            self._build(source, Path(folder, "kernel.so"))
            return ctypes.PyDLL(str(Path(folder, "kernel.so")))

    def _build(self, source: str, entry: Path) -> None:
        with tempfile.TemporaryDirectory() as folder:
            library = Path(folder, "kernel.so")
            command = [*self.command, "-shared", "-x", "c++", "-", "-o", str(library)]
            result = subprocess.run(command, input=source, capture_output=True, text=True)
            if result.returncode != 0:
                raise InputError(
                    f"{self.command[0]} could not compile:\n{result.stderr[:600].strip()}\n"
                    "Name another compiler in the CXX variable, or use compile=false."
                )
            # Renamed into place: a library that another process has loaded is never written to.
            shutil.copy(library, entry.with_suffix(".partial"))
            entry.with_suffix(".partial").replace(entry)
            entry.with_suffix(".sha256").write_text(_digest(library.read_bytes()))


def find_compiler() -> Compiler | None:
    """The compiler that CXX names, or else the first on the PATH that works."""
    return _find_compiler(os.environ.get("CXX"), os.environ.get("PATH"))


@cache
def _find_compiler(named: str | None, path: str | None) -> Compiler | None:
    for name in [named] if named else ["c++", "g++", "clang++"]:
        with suppress(OSError, ValueError):
            command = (*shlex.split(name.replace("\\", "\\\\")), *_FLAGS)  # as in Windows' paths
            probe = [*command, "-dM", "-E", "-x", "c++", "-"]
            result = subprocess.run(probe, input="", capture_output=True, text=True)
            if result.returncode == 0 and "__cpp_if_constexpr" in result.stdout:
                return Compiler(command, "\n".join(sorted(result.stdout.splitlines())))
    return None


def _is_whole(entry: Path) -> bool:
    try:
        return entry.with_suffix(".sha256").read_bytes() == _digest(entry.read_bytes()).encode()
    except OSError:
        return False


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
