"""study.json: what a study searches, so that it can go on; and the names in its folder."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from rl_runner.config.search_space import Range, SearchSpace
from rl_runner.config.values import spelled_out
from rl_runner.errors import InputError
from rl_runner.storage.atomic import write_text
from rl_runner.storage.upgrade import FORMAT_VERSION, upgraded

STUDY_NAME, TRIALS_NAME = "study.json", "trials.csv"
TRIAL_COLUMNS = ("trial", "status", "score", "rank", "steps", "reason")


@dataclass
class StudyFile:
    config: dict[str, Any]
    """The untuned settings, in the shape of config.yaml."""
    preset: str | None
    space: SearchSpace
    seeds: list[int]
    trials: int
    test_seeds: list[int]
    launcher: list[str] = field(default_factory=list)
    winner: int | None = None

    def test_names(self) -> dict[str, str]:
        """By their label, how the runs on fresh seeds begin. More trials may change the winner."""
        return {"tuned": f"trial{self.winner}", "untuned": "untuned"}

    def test_folders(self, folder: Path) -> list[Path]:
        names = self.test_names().values()
        return [
            folder / "test" / f"{name}-seed{seed}" for name in names for seed in self.test_seeds
        ]

    def write(self, folder: Path) -> None:
        space = {k: v._asdict() if isinstance(v, Range) else v for k, v in self.space.items()}
        contents = asdict(self) | {"space": space, "config": spelled_out(self.config, (str,))}
        text = json.dumps({"format_version": FORMAT_VERSION, **contents}, indent=1)
        write_text(folder / STUDY_NAME, text + "\n")


def trial_folder(study: Path, number: int) -> Path:
    return study / "trials" / str(number)


def is_in_a_trial(run: Path) -> bool:
    trials = run.parent.parent
    return trials.name == "trials" and (trials.parent / STUDY_NAME).exists()


def read_study(folder: Path) -> StudyFile | None:
    path = folder / STUDY_NAME
    if not path.is_file():
        return None
    try:
        contents = upgraded("study", json.loads(path.read_text(encoding="utf-8-sig")), path)
        del contents["format_version"]
        study = StudyFile(**contents)
        study.space = {
            k: Range(**v) if isinstance(v, dict) else v for k, v in contents["space"].items()
        }
        numbers = [*study.seeds, *study.test_seeds, study.trials, study.winner or 0]
        if {*map(type, numbers)} != {int} or not all(isinstance(w, str) for w in study.launcher):
            raise ValueError
        return study
    except InputError:
        raise
    except (OSError, AttributeError, KeyError, TypeError, ValueError):
        raise InputError(
            f"{path} is damaged. Delete it, and repeat the study's command with this run_dir."
        ) from None
