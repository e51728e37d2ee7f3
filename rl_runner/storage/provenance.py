"""What made a run: the command, the libraries and the commit."""

import platform
import shlex
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from rl_runner import __version__
from rl_runner.system.credentials import command_without_secrets

_LIBRARIES = ("torch", "gymnasium", "numpy", "hydra-core", "omegaconf")
_SIMULATORS = {
    "mujoco": "mujoco",
    "ale_py": "ale-py",
    "Box2D": "box2d",
    "cv2": "opencv-python-headless",
}


def provenance(files: Iterable[Path] = ()) -> dict[str, Any]:
    """`files` are the user's own that the run uses."""
    versions = {"python": platform.python_version(), "rl-runner": __version__}
    for name in [
        *_LIBRARIES,
        *(_SIMULATORS[module] for module in _SIMULATORS if module in sys.modules),
    ]:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    commit = _git("rev-parse", "HEAD")
    return {
        "command": shlex.join(command_without_secrets(sys.orig_argv)),
        "versions": versions,
        "git_commit": commit,
        "git_dirty": None if commit is None else _is_dirty(files),
    }


def _is_dirty(files: Iterable[Path]) -> bool:
    """Of files that git does not track, only the run's own count: outputs/ is always there."""
    questions = [("--untracked-files=no",), *(("--ignored", "--", str(file)) for file in files)]
    return any(_git("status", "--porcelain", *question) for question in questions)


def _git(*arguments: str) -> str | None:
    command = ["git", "--no-optional-locks", *arguments]
    try:
        git = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError:
        return None
    return git.stdout.strip() if git.returncode == 0 else None
