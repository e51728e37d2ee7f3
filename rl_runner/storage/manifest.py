"""sweep.json: every job of a sweep, so that those that never began can still be resumed."""

import json
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar

from rl_runner.config.values import spelled_out
from rl_runner.errors import InputError
from rl_runner.storage.atomic import write_text
from rl_runner.storage.upgrade import FORMAT_VERSION, upgraded
from rl_runner.system.credentials import command_without_secrets

MANIFEST_NAME = "sweep.json"
T = TypeVar("T")


@dataclass
class Manifest:
    jobs: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By folder name: the job's `config`, in the shape of config.yaml, and its `preset`."""
    launcher: list[str] = field(default_factory=list)
    """The overrides that chose and set up the launcher."""

    def write(self, folder: Path) -> None:
        launcher = command_without_secrets(self.launcher)
        contents = spelled_out(asdict(self), (str,)) | {"launcher": launcher}
        write_versioned(folder / MANIFEST_NAME, contents)


def read_manifest(folder: Path) -> Manifest | None:
    return read_versioned("sweep", folder / MANIFEST_NAME, _manifest_of)


def _manifest_of(contents: dict[str, Any]) -> Manifest:
    manifest = Manifest(dict(contents["jobs"]), list(contents["launcher"]))
    for name, job in manifest.jobs.items():
        has_parts = isinstance(job["config"], dict) and isinstance(job["preset"], str | None)
        if not (has_parts and re.fullmatch(r"[\w.-]*-seed\d+", name)):
            raise ValueError
    return manifest


def write_versioned(path: Path, contents: dict[str, Any]) -> None:
    write_text(path, json.dumps({"format_version": FORMAT_VERSION, **contents}, indent=1) + "\n")


def read_versioned(
    kind: Literal["sweep", "study"], path: Path, parse: Callable[[dict[str, Any]], T]
) -> T | None:
    if not path.is_file():
        return None
    try:
        contents = upgraded(kind, json.loads(path.read_bytes()), path)
        if not all(isinstance(word, str) for word in contents["launcher"]):
            raise ValueError
        return parse(contents)
    except InputError:
        raise
    except (OSError, AttributeError, KeyError, TypeError, ValueError):
        raise InputError(
            f"{path} is damaged. Delete it, and repeat the {kind}'s command with this run_dir."
        ) from None
