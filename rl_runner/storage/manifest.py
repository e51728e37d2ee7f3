"""sweep.json: every job of a sweep, so that those that never began can still be resumed."""

import json
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from rl_runner.config.values import spelled_out
from rl_runner.errors import InputError
from rl_runner.storage.atomic import write_text
from rl_runner.storage.upgrade import FORMAT_VERSION, upgraded
from rl_runner.system.credentials import command_without_secrets

MANIFEST_NAME = "sweep.json"


@dataclass
class Manifest:
    jobs: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By folder name: the job's `config`, in the shape of config.yaml, and its `preset`."""
    launcher: list[str] = field(default_factory=list)
    """The overrides that chose and set up the launcher."""

    def write(self, folder: Path) -> None:
        contents = {"format_version": FORMAT_VERSION, **spelled_out(asdict(self), (str,))}
        contents["launcher"] = command_without_secrets(self.launcher)
        write_text(folder / MANIFEST_NAME, json.dumps(contents, indent=1) + "\n")


def read_manifest(folder: Path) -> Manifest | None:
    path = folder / MANIFEST_NAME
    if not path.is_file():
        return None
    try:
        contents = upgraded("sweep", json.loads(path.read_text(encoding="utf-8-sig")), path)
        manifest = Manifest(dict(contents["jobs"]), list(contents["launcher"]))
        if not _is_well_formed(manifest):
            raise ValueError
        return manifest
    except InputError:
        raise
    except (OSError, AttributeError, KeyError, TypeError, ValueError):
        raise InputError(
            f"{path} is damaged. Delete it, and repeat the sweep's command with this run_dir."
        ) from None


def _is_well_formed(manifest: Manifest) -> bool:
    return all(isinstance(word, str) for word in manifest.launcher) and all(
        re.fullmatch(r"[\w.-]*-seed\d+", name)
        and isinstance(entry["config"], dict)
        and isinstance(entry["preset"], str | None)
        for name, entry in manifest.jobs.items()
    )
