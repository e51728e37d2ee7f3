"""A run's folder: its name, config.yaml, run.json and run.log."""

import json
import os
import re
import secrets
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from rl_runner.config import TrainConfig
from rl_runner.config_files import config_to_yaml
from rl_runner.errors import InputError
from rl_runner.runs.atomic import write_text
from rl_runner.runs.provenance import provenance

FORMAT_VERSION = 1

Status = Literal["running", "finished", "interrupted", "failed"]


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = user_path(path).absolute()
        self.config_path = self.path / "config.yaml"
        self.record_path = self.path / "run.json"
        self.metrics_path = self.path / "metrics.jsonl"
        self.log_path = self.path / "run.log"
        self.record: dict[str, Any] = {}

    @classmethod
    def existing(cls, path: str | Path) -> "RunFolder":
        folder = cls(path)
        if folder.path.is_file():
            raise InputError(
                f"{path} is a file, not a run's folder. A checkpoint is checkpoint=FILE."
            )
        if not folder.path.is_dir():
            raise InputError(f"There is no folder {path}.")
        if not (folder.config_path.is_file() or folder.checkpoint("last").is_file()):
            raise InputError(f"{path} is not a run's folder: it has no config.yaml.")
        return folder

    @classmethod
    def make(cls, config: TrainConfig) -> "RunFolder":
        """The folder `run_dir`, or a new one in `output_dir`."""
        if config.run_dir is None:
            return cls(make_unique_folder(config.output_dir, run_name(config)))
        return cls(make_folder(config.run_dir, "run_dir"))

    def checkpoint(self, name: str) -> Path:
        return self.path / "checkpoints" / f"{name}.pt"

    def holds_files_of_a_run(self) -> bool:
        own = (self.config_path, self.record_path, self.metrics_path, self.path / "checkpoints")
        return any(path.exists() for path in own)

    def start(self, config: TrainConfig) -> None:
        write_text(self.config_path, config_to_yaml(config.to_keys()))
        self.record = {"format_version": FORMAT_VERSION, "started_at": _now(), **provenance()}
        self.set_status("running", 0, {})

    def set_status(
        self, status: Status, step: int, metrics: Mapping[str, float], reason: str | None = None
    ) -> None:
        self.record |= {
            "status": status,
            "reason": reason,
            "global_step": step,
            "metrics": dict(metrics),
            "updated_at": _now(),
            "ended_at": None if status == "running" else _now(),
        }
        write_text(self.record_path, json.dumps(self.record, indent=2) + "\n")

    def log(self, text: str) -> None:
        with self.log_path.open("a", encoding="utf-8", errors="backslashreplace") as file:
            file.write(f"{_now()} {text}\n")


def user_path(path: str | Path) -> Path:
    """`~` is the home folder, and `./~` is not: Path.expanduser cannot tell them apart."""
    return Path(os.path.expanduser(path))


def require_known_format(version: object, path: Path) -> None:
    if version != FORMAT_VERSION:
        raise InputError(
            f"{path} has format {version}, and this rl_runner reads up to format "
            f"{FORMAT_VERSION}. Upgrade rl_runner to open it."
        )


def run_name(config: TrainConfig, *details: str) -> str:
    return "-".join([slug(config.algo), env_name(config.env_id), *details, f"seed{config.seed}"])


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
        try:
            path.mkdir()
        except FileExistsError:
            continue
        return path


def _now() -> str:
    return datetime.now().astimezone().isoformat(timespec="seconds")
