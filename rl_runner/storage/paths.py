"""Naming and making the folders of runs, sweeps and reports."""

import os
import re
import secrets
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from rl_runner.config.train_config import TrainConfig
from rl_runner.errors import InputError


def user_path(path: str | Path) -> Path:
    """`~` is the home folder, and `./~` is not: Path.expanduser cannot tell them apart."""
    return Path(os.path.expanduser(path))


def run_name(config: TrainConfig, *details: str) -> str:
    task = Path(str(config.data.get("path"))).stem if config.has_no_env else config.env_id
    return "-".join([slug(config.algo), env_name(task), *details, f"seed{config.seed}"])


def env_name(env_id: str) -> str:
    """`pong` for ALE/Pong-v5."""
    return slug(re.sub(r"-v\d+$", "", re.split("[:/]", env_id)[-1])).lower()


def slug(text: str) -> str:
    """Text for a folder's name, which then needs no quoting for Hydra or a shell."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", text).strip("_")[:60]


def make_folder(path: str | Path, key: str) -> Path:
    path = user_path(path).absolute()
    try:
        path.mkdir(parents=True, exist_ok=True)
        probe = path / f".probe-{secrets.token_hex(4)}"
        probe.touch()
        probe.unlink()
    except OSError as error:
        raise InputError(
            f"{key}: the folder {path} cannot be written ({error.strerror}). Choose another."
        ) from None
    return path


def make_unique_folder(output_dir: str, name: str) -> Path:
    parent = make_folder(output_dir, "output_dir")
    while True:
        path = parent / f"{name}-{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
        with suppress(FileExistsError):
            path.mkdir()
            return path
