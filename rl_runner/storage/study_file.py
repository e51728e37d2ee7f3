"""study.json: what a study searches, so that it can go on; and the names in its folder."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from rl_runner.config.search_space import Range, SearchSpace
from rl_runner.config.values import spelled_out
from rl_runner.storage.manifest import read_versioned, write_versioned

STUDY_NAME, TRIALS_NAME, WINNER_NAME = "study.json", "trials.csv", "best.yaml"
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
        write_versioned(folder / STUDY_NAME, contents)


def trial_folder(study: Path, number: int) -> Path:
    return study / "trials" / str(number)


def is_in_a_trial(run: Path) -> bool:
    trials = run.parent.parent
    return trials.name == "trials" and (trials.parent / STUDY_NAME).exists()


def read_study(folder: Path) -> StudyFile | None:
    return read_versioned("study", folder / STUDY_NAME, _study_of)


def _study_of(contents: dict[str, Any]) -> StudyFile:
    del contents["format_version"]
    study, space = StudyFile(**contents), contents["space"]
    study.space = {k: Range(**v) if isinstance(v, dict) else v for k, v in space.items()}
    if {*map(type, [*study.seeds, *study.test_seeds, study.trials, study.winner or 0])} != {int}:
        raise ValueError
    return study
