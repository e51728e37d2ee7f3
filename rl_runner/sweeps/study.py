"""A study: checked, searched through a launcher, and its winner tested on fresh seeds."""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from optuna.trial import FrozenTrial, TrialState

from rl_runner.analysis.formats import csv_text
from rl_runner.analysis.grouping import text_of
from rl_runner.analysis.reading import read_runs
from rl_runner.config.keys import differences
from rl_runner.config.search_space import Range
from rl_runner.config.train_config import TrainConfig
from rl_runner.config.yaml_files import config_to_yaml
from rl_runner.errors import InputError
from rl_runner.experiment.planning import with_defaults
from rl_runner.experiment.sources import Survey
from rl_runner.experiment.staleness import require_code_unchanged, require_same_runs
from rl_runner.experiment.working_defaults import advice_on_defaults
from rl_runner.storage.atomic import write_text
from rl_runner.storage.folder import RunFolder
from rl_runner.storage.manifest import MANIFEST_NAME
from rl_runner.storage.paths import make_folder, make_unique_folder
from rl_runner.storage.study_file import (
    TRIAL_COLUMNS,
    TRIALS_NAME,
    WINNER_NAME,
    StudyFile,
    read_study,
    trial_folder,
)
from rl_runner.sweeps.driver_process import DriverProcess
from rl_runner.sweeps.following import Observer, Outcome
from rl_runner.sweeps.job import Job
from rl_runner.sweeps.launcher import Launcher, Needs
from rl_runner.sweeps.roster import quick_plan
from rl_runner.sweeps.sweep import launch_all
from rl_runner.sweeps.trials import NextTrial, config_with, opened_journal, status_of, values_of

_MOST_AT_ONCE = 8


@dataclass
class Study:
    folder: Path
    file: StudyFile
    launcher: Launcher
    needs: Needs
    code: dict[str, str]
    """The digests of the user's modules, as the command found them."""
    failures: Counter[str] = field(default_factory=Counter)
    """How many trials have failed for each reason."""
    saved_share: float = 0.0
    """What pruning has spared, of the env steps of the trials that did not fail."""

    @classmethod
    def checked(
        cls,
        file: StudyFile,
        folder: Path | None,
        output_dir: str,
        launcher: Launcher,
        derived: Collection[str] = (),
    ) -> "Study":
        """`folder` may hold this very study. Without one, it is a new one in `output_dir`.

        `derived` names the algo.* keys that the command left unset.
        """
        if used := sorted(set(file.seeds) & set(file.test_seeds)):
            raise InputError(
                f"tune.test_seeds must be fresh, and the trials run on seed {used[0]}."
            )
        if folder is not None:
            _require_room(folder, file, derived)
        base = config_with(file, {})
        plans = [quick_plan(base, not launcher.is_on_cluster)]
        if limits := plans[0].settings.limits():
            raise InputError(
                "mode=tune ranks trials by their return alone, so it would choose one that breaks "
                f"the limit on {', '.join(limits)}. Use a sweep, whose report has both."
            )
        code = Survey(base).code_in_use()
        for key, own in file.space.items():
            for value in _samples(own):
                config = _config_that_has(file, key, value)
                code |= Survey(config).code_in_use() if isinstance(value, str | dict | list) else {}
                if not key.startswith("algo."):
                    plans.append(quick_plan(config, not launcher.is_on_cluster))
        needs = Needs.of(plans, [base])._replace(most_at_once=_MOST_AT_ONCE)
        place = (
            make_unique_folder(output_dir, "tune")
            if folder is None
            else make_folder(folder, "run_dir")
        )
        return cls(place, file, launcher, needs, code)

    def search(self, driver: DriverProcess, observe: Callable[[int], Observer]) -> Outcome:
        """`observe` is told how many trials have ended already."""
        with RunFolder(self.folder).lock():
            begun = self._trials()
            if len(begun) > self.file.trials:
                raise InputError(f"tune.trials can only be raised, and {len(begun)} have begun.")
            self.file.launcher = self.launcher.record
            self.file.write(self.folder)
            ended, outcome = sum(trial.state.is_finished() for trial in begun), Outcome()
            work = [NextTrial(self.file, self.code)] * (self.file.trials - ended)
            observer = observe(ended)
            if work:
                outcome = launch_all(work, self.folder, self.launcher, self.needs, driver, observer)
            if work and outcome.signal is None:  # before a winner is named and tested
                require_code_unchanged(self.code)
                _require_same_code(self.folder)
            trials = self._trials()
            self._write_results(trials)
        ended = sum(status_of(trial)[0] != "interrupted" for trial in trials)
        return replace(outcome, begun=len(trials), finished=ended)

    def test_jobs(self) -> list[Job]:
        values = {"tuned": values_of(self._trials()[self.file.winner or 0]), "untuned": {}}
        configs = {label: config_with(self.file, own) for label, own in values.items()}
        return [
            Job(
                f"{name}-seed{seed}", with_defaults(replace(configs[label], seed=seed, label=label))
            )
            for label, name in self.file.test_names().items()
            for seed in self.file.test_seeds
        ]

    def _trials(self) -> list[FrozenTrial]:
        with opened_journal(self.folder) as journal:
            return journal.trials

    def _write_results(self, trials: list[FrozenTrial]) -> None:
        ranked = sorted(
            (t for t in trials if status_of(t)[0] != "interrupted"), key=_merit, reverse=True
        )
        ranks = {trial.number: rank for rank, trial in enumerate(ranked, start=1)}
        rows: list[list[Any]] = []
        self.failures, budgets, saved = Counter(), 0, 0
        for trial in trials:
            status, reason = status_of(trial)
            steps = sum(run.step for run in read_runs(trial_folder(self.folder, trial.number)))
            values = [text_of(values_of(trial), key) for key in self.file.space]
            score = trial.value if trial.state == TrialState.COMPLETE else None
            rank = ranks.get(trial.number)
            rows.append([trial.number, status, score, *values, rank, steps, reason])
            if status == "failed":
                self.failures[re.sub(r"^at step \d+: ", "", reason)] += 1
            if status in ("finished", "pruned"):
                budget = len(self.file.seeds) * config_with(self.file, values_of(trial)).length
                budgets, saved = budgets + budget, saved + (budget - steps) * (status == "pruned")
        self.saved_share = saved / max(budgets, 1)
        header = [*TRIAL_COLUMNS[:3], *self.file.space, *TRIAL_COLUMNS[3:]]
        write_text(self.folder / TRIALS_NAME, csv_text([header, *rows]))
        if ranked and ranked[0].state == TrialState.COMPLETE:
            self.file.winner = ranked[0].number
            best = config_with(self.file, values_of(ranked[0]))
            write_text(self.folder / WINNER_NAME, config_to_yaml(best.to_keys()))
            self.file.write(self.folder)


def _samples(own: Range | list[Any]) -> list[Any]:
    """A range's ends, and a fraction from within it, which a whole number's key refuses."""
    if not isinstance(own, Range):
        return own
    is_whole = isinstance(own.low, int) and isinstance(own.high, int)
    return [own.low, own.high, *[own.low + (own.high - own.low) / math.pi] * (not is_whole)]


def _config_that_has(file: StudyFile, key: str, value: Any) -> TrainConfig:
    """A value may need another searched key, as recurrent_size needs recurrent."""
    try:
        return with_defaults(config_with(file, {key: value}))
    except InputError:
        for name, own in file.space.items():
            for other in _samples(own):
                with suppress(InputError):
                    return with_defaults(config_with(file, {name: other, key: value}))
        raise


def _merit(trial: FrozenTrial) -> tuple[bool, int, float, int]:
    """A trial that got further is the better one, and of equals the earlier."""
    halves, score = max(trial.intermediate_values.items(), default=(0, -math.inf))
    return trial.state == TrialState.COMPLETE, halves, score, -trial.number


def _require_room(folder: Path, file: StudyFile, derived: Collection[str]) -> None:
    if RunFolder(folder).holds_files_of_a_run() or (folder / MANIFEST_NAME).exists():
        raise InputError(f"{folder} holds a run or a sweep, and no study. Choose another run_dir.")
    if (stored := read_study(folder)) is None:
        return

    def essence(study: StudyFile) -> dict[str, Any]:
        keys = with_defaults(config_with(study, {})).to_keys()
        return keys | {
            "seed": study.seeds,
            "the search of ": {k: repr(v) for k, v in study.space.items()},
        }

    if changes := differences(essence(stored), essence(file)):
        listed = "; ".join(
            f"{key}: {text}".replace(" .", " ") for key, text in list(changes.items())[:4]
        )
        old, new = (with_defaults(config_with(each, {})) for each in (stored, file))
        raise InputError(
            f"{folder} holds another study ({listed}). Choose another run_dir, or go on with that "
            f"study by mode=resume.{advice_on_defaults(old, new, derived)}"
        )
    _require_same_code(folder)


def _require_same_code(folder: Path) -> None:
    require_same_runs(
        folder,
        [*sorted(folder.glob("trials/*/seed*")), *sorted(folder.glob("test/*-seed*"))],
        "Start a new study with another run_dir, or undo the change: each run's code/ has the "
        "files that it ran. mode=report still reads this one.",
    )
