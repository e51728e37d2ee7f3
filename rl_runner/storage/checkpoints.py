"""Checkpoints: versioned mappings of tensors and plain data. Reading one never runs code."""

import zipfile
from pathlib import Path
from typing import Any

import torch

from rl_runner.config.sb3_names import SEE_THE_MANUAL
from rl_runner.errors import InputError
from rl_runner.storage.atomic import atomic_writer
from rl_runner.storage.folder import RunFolder
from rl_runner.storage.paths import user_path
from rl_runner.storage.upgrade import FORMAT_VERSION, upgraded
from rl_runner.system.credentials import with_settings_filled, with_settings_named

_FORMAT = "rl_runner checkpoint"
_ALWAYS_HELD = ("config", "global_step", "observation_space", "action_space", "policy")
_ADVICE = "Use another checkpoint, or a copy of this one from a backup."


def write_checkpoint(path: Path, contents: dict[str, Any]) -> None:
    path.parent.mkdir(exist_ok=True)
    contents = contents | {
        key: with_settings_named(contents[key]) for key in _users_parts(contents)
    }
    with atomic_writer(path) as file:
        try:
            torch.save({"format": _FORMAT, "format_version": FORMAT_VERSION, **contents}, file)
        except RuntimeError as error:  # torch's way of saying that the disk is full
            raise error.__context__ if isinstance(error.__context__, OSError) else error from None


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Tensors are mapped from the file, so a large buffer costs memory only where it is read."""
    try:
        with zipfile.ZipFile(path) as archive:
            if "policy.pth" in archive.namelist():
                raise InputError(
                    f"{path} is a model of Stable-Baselines3, which rl_runner cannot load. "
                    f"{SEE_THE_MANUAL}"
                )
            damaged = archive.testzip()  # torch.load does not look at the checksums
        if damaged is not None:
            raise zipfile.BadZipFile(damaged)
        contents = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except InputError:
        raise
    except PermissionError:
        raise InputError(f"{path} cannot be read: permission denied.") from None
    except Exception:  # a damaged archive fails in many ways
        raise InputError(
            f"{path} is damaged, or is not an rl_runner checkpoint. {_ADVICE}"
        ) from None
    if not isinstance(contents, dict) or contents.get("format") != _FORMAT:
        raise InputError(
            f"{path} is not an rl_runner checkpoint: another program wrote it. "
            "Use a run's last.pt or best.pt, or a file that an agent's save() wrote."
        )
    try:
        contents = upgraded("checkpoint", contents, path)
        missing = [key for key in _ALWAYS_HELD if key not in contents]
    except KeyError as error:
        missing = [error.args[0]]
    if missing:
        raise InputError(f"{path} is damaged: it lacks {', '.join(missing)}. {_ADVICE}")
    return contents | {key: with_settings_filled(contents[key]) for key in _users_parts(contents)}


def _users_parts(contents: dict[str, Any]) -> set[str]:
    """An env or a callback may save all of its attributes, and a secret among them."""
    return contents.keys() & {"trainer", "callbacks"}


def find_checkpoint(run_dir: str | Path | None, checkpoint: str = "last") -> Path:
    """`checkpoint` is last, best, a step, or a file in the current folder or in `run_dir`."""
    if checkpoint.isdigit() and run_dir is not None:
        return _kept(RunFolder.existing(run_dir), checkpoint)
    if checkpoint in ("last", "best"):
        if run_dir is None:
            raise InputError("Say which run: add run_dir=FOLDER, or checkpoint=FILE.")
        path = RunFolder.existing(run_dir).checkpoint(checkpoint)
        if not path.is_file():
            raise InputError(f"{path} does not exist: the run has not saved that checkpoint.")
        return path
    places = [user_path(checkpoint), *([user_path(run_dir) / checkpoint] if run_dir else [])]
    for path in places:
        if path.is_file():
            return path
    raise InputError(
        f"There is no file {checkpoint}. checkpoint is last, best, a step or a file's path."
    )


def _kept(folder: RunFolder, step: str) -> Path:
    if (path := folder.checkpoint(step)).is_file():
        return path
    if not (steps := folder.kept_steps()):
        raise InputError(
            f"{folder.path} keeps no policy by its step. keep_checkpoints=true does that."
        )
    nearest = sorted(sorted(steps, key=lambda kept: abs(kept - int(step)))[:10])
    raise InputError(
        f"{folder.path} keeps no policy of step {step}. It has {', '.join(map(str, nearest))}."
    )
