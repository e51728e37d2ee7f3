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
_SIMULATORS = {
    "mujoco": "mujoco",
    "ale_py": "ale-py",
    "Box2D": "box2d",
    "cv2": "opencv-python-headless",
}


def provenance() -> dict[str, Any]:
    versions = {"python": platform.python_version(), "rl-runner": __version__}
    for name in [
        *_LIBRARIES,
        *(_SIMULATORS[module] for module in _SIMULATORS if module in sys.modules),
    ]:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return {"command": shlex.join(sys.orig_argv), "versions": versions, "git_commit": _git_commit()}


def _git_commit() -> str | None:
    try:
        git = subprocess.run(["git", "rev-parse", "HEAD"], capture_output=True, text=True)
    except OSError:
        return None
    return git.stdout.strip() if git.returncode == 0 else None
