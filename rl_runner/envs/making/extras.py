"""The envs that need an extra of this package, and what they need done before they are made."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from traceback import extract_tb
from typing import Any

from gymnasium.envs.registration import EnvSpec

from rl_runner.errors import InputError
from rl_runner.system.imports import require_extra

_MODULES = {
    "atari": ("ale_py", "cv2"),
    "mujoco": ("mujoco", "imageio"),
    "box2d": ("Box2D", "pygame"),
}


def register_atari_if_needed(env_id: str) -> None:
    """Atari ids exist only once ale_py has been imported."""
    if re.match(r"ALE/|.*(NoFrameskip|Deterministic)-v\d", env_id):
        require_extra("atari", env_id, *_MODULES["atari"])
    if find_spec("ale_py") is not None:
        import_module("ale_py")


def extra_of(spec: EnvSpec) -> str | None:
    packages = {
        "ale_py.": "atari",
        "gymnasium.envs.mujoco": "mujoco",
        "gymnasium.envs.box2d": "box2d",
    }
    entry = spec.entry_point
    path = entry if isinstance(entry, str) else f"{getattr(entry, '__module__', '')}."
    return next((extra for start, extra in packages.items() if path.startswith(start)), None)


def prepare_extra(spec: EnvSpec) -> None:
    extra = extra_of(spec)
    if extra is None:
        return
    require_extra(extra, spec.id, *_MODULES[extra])
    library: Any = import_module(_MODULES[extra][0])
    if extra == "atari":
        library.ALEInterface.setLoggerMode(library.LoggerMode.Error)  # no banner for each env
    if extra == "mujoco" and library.get_mju_user_warning() is None:
        # Without a handler, MuJoCo writes MUJOCO_LOG.TXT into the current folder.
        library.set_mju_user_warning(_pass_on_warning)


@contextmanager
def naming_clashes_of_versions(name: str) -> Iterator[None]:
    """Round the making of an env. Only some of Gymnasium-Robotics' envs need the older MuJoCo."""
    try:
        yield
    except AssertionError as error:
        place = extract_tb(error.__traceback__)[-1]
        if "gymnasium_robotics" not in place.filename or "mjtJoint" not in (place.line or ""):
            raise
        raise InputError(
            f"{name} needs mujoco below 3.12 with gymnasium-robotics "
            f"{version('gymnasium-robotics')}, and mujoco {version('mujoco')} is installed. "
            'Run: pip install "mujoco<3.12"'
        ) from None


def _pass_on_warning(text: str) -> None:
    if "is deprecated" not in text:  # those are about Gymnasium's own model files
        warnings.warn(f"MuJoCo: {text}", stacklevel=1)
