"""What made a run: the command, the libraries and the commit."""

import platform
import shlex
import subprocess
import sys
from contextlib import suppress
from importlib import metadata
from typing import Any

from rl_runner import __version__

_LIBRARIES = ("torch", "gymnasium", "numpy", "hydra-core", "omegaconf")


def provenance() -> dict[str, Any]:
    versions = {"python": platform.python_version(), "rl-runner": __version__}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return {"command": shlex.join(sys.orig_argv), "versions": versions, "git_commit": _git_commit()}


def _git_commit() -> str | None:
    try:
        git = subprocess.run(["git", "rev-parse", "HEAD"], capture_output=True, text=True)
    except OSError:
        return None
    return git.stdout.strip() if git.returncode == 0 else None
