"""A study's trials: Optuna proposes them, and each runs its seeds until it is pruned."""

import json
import math
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, median
from typing import Any

import optuna
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend
from optuna.trial import FrozenTrial, TrialState

from rl_runner.analysis.reading import read_runs
from rl_runner.config.keys import merge, nest
from rl_runner.config.search_space import Range
from rl_runner.config.train_config import TrainConfig
from rl_runner.errors import NO_ROOM, InputError
from rl_runner.experiment.staleness import require_code_unchanged
from rl_runner.storage.study_file import StudyFile, trial_folder
from rl_runner.sweeps.channel import Channel, JobState
from rl_runner.sweeps.job import Job
from rl_runner.system.locks import HeldError, locked

JOURNAL_NAME = "journal.log"
_RANDOM_TRIALS = 10
_LEAST_RIVALS = 3
_SECONDS_TO_LOCK = 600


@contextmanager
def opened_journal(folder: Path) -> Iterator[optuna.Study]:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with locked(folder / ".journal.lock", _SECONDS_TO_LOCK):
        # Optuna's own lock is a file that a kill leaves behind, and ours is held already.
        path, lock = folder / JOURNAL_NAME, threading.Lock()
        with path.open("a+b") as file:  # a line that a kill cut short
            file.seek(0)
            file.truncate(file.read().rfind(b"\n") + 1)
        storage = JournalStorage(JournalFileBackend(str(path), lock))  # type: ignore[arg-type]
        if not optuna.get_all_study_names(storage):
            optuna.create_study(storage=storage, study_name="study", direction="maximize")
        yield optuna.load_study(study_name="study", storage=storage)


def values_of(trial: FrozenTrial) -> dict[str, Any]:
    """A choice is kept as JSON, since Optuna holds no lists."""
    return {k: json.loads(v) if isinstance(v, str) else v for k, v in trial.params.items()}


def config_with(study: StudyFile, values: dict[str, Any]) -> TrainConfig:
    keys = study.config
    for key, value in values.items():
        keys = merge(keys, nest(key, value))
    return TrainConfig.from_keys(keys).from_preset(study.preset)


@dataclass(frozen=True)
class _Pruning:
    """A callback that ends a run whose evaluation half-way is below `least`."""

    least: float

    def on_eval_end(self, progress: Any, result: dict[str, float]) -> None:
        config, step = progress.config, progress.global_step
        since = step - config.length // 2
        is_half_way = 0 <= since < config.eval_interval and step < config.length
        if is_half_way and result["eval_return_mean"] < self.least:
            progress.request_stop("pruned")


@dataclass(frozen=True)
class NextTrial:
    """Takes up a trial that was stopped or failed, or else asks for a new one once it starts.

    A trial is judged half-way through its first seed, and after 1, 2, 4, ... seeds. It goes on if
    its mean so far is at least the median of the other trials' at that point.
    """

    study: StudyFile
    code: dict[str, str]

    def run(self, channel: Channel) -> float:
        try:
            require_code_unchanged(self.code)
        except InputError:  # no trial is spent on it, and the command says why
            return math.nan
        if channel.has_met_a_full_disk():  # every further trial would fail, and count as bad
            return math.nan
        with ExitStack() as stack:
            if channel.stop_file.exists() or (trial := self._claim(channel, stack)) is None:
                return math.nan
            scores: dict[int, float] = {}  # by the halves of a run that it has had
            try:
                status, reason = self._run_seeds(trial, scores, channel)
            except InputError as error:
                status, reason = "failed", str(error)
            if NO_ROOM in reason:
                channel.note_full_disk()
            if status == "interrupted":  # if it alone was stopped, no other worker takes it up
                with opened_journal(channel.folder) as journal:
                    optuna.Trial(journal, trial.number).set_user_attr("stopped_in", channel.token)
            if status == "interrupted" or NO_ROOM in reason:
                return math.nan
            score = self._tell(channel, trial.number, status, reason, scores)
        reason = f"FAILED: {reason}" if status == "failed" else reason
        metrics = {} if math.isnan(score) else {"score": score}
        channel.publish(
            f"trial{trial.number}", JobState("finished", reason=reason, metrics=metrics)
        )
        return score

    def _claim(self, channel: Channel, stack: ExitStack) -> FrozenTrial | None:
        with opened_journal(folder := channel.folder) as journal:
            for trial in journal.get_trials(states=[TrialState.RUNNING]):
                if channel.token in map(trial.user_attrs.get, ("failed_in", "stopped_in")):
                    continue
                with suppress(HeldError):
                    _lock(folder, trial.number, stack)
                    return self._proposed(journal, trial.number)
            if (number := len(journal.trials)) >= self.study.trials:
                return None
            _lock(folder, journal.ask().number, stack)
            return self._proposed(journal, number)

    def _proposed(self, journal: optuna.Study, number: int) -> FrozenTrial:
        """A seed for each trial makes a study that was stopped propose what a straight one does."""
        journal.sampler = optuna.samplers.TPESampler(
            seed=number, n_startup_trials=_RANDOM_TRIALS, multivariate=True, constant_liar=True
        )
        trial = optuna.Trial(journal, number)  # the only study in a journal counts its ids from 0
        for key, own in self.study.space.items():
            if not isinstance(own, Range):
                trial.suggest_categorical(key, list(map(json.dumps, own)))
            elif isinstance(own.low, int) and isinstance(own.high, int):
                trial.suggest_int(key, own.low, own.high, step=own.step, log=own.is_log)
            else:
                trial.suggest_float(key, own.low, own.high, log=own.is_log)
        return journal.trials[number]

    def _run_seeds(
        self, trial: FrozenTrial, scores: dict[int, float], channel: Channel
    ) -> tuple[str, str]:
        """Gives the trial's status, and why."""
        config, seeds, finals = config_with(self.study, values_of(trial)), self.study.seeds, []
        half = config.length // 2
        if config.eval_interval is None:
            config = replace(config, eval_interval=half)
        for count, seed in enumerate(seeds, start=1):
            place = trial_folder(channel.folder, trial.number) / f"seed{seed}"
            pruning = [_Pruning(_least(channel.folder, 1))] * (count == 1)
            own = replace(config, seed=seed, run_dir=str(place))
            name = f"trial{trial.number}-seed{seed}"
            Job(name, own, callbacks=(*pruning,), code=self.code).run(channel)
            state = channel.read(name) or JobState("interrupted")
            if state.status != "finished":
                status = "failed" if state.status == "failed" else "interrupted"
                return status, state.reason.partition("\n")[0]
            (run,) = read_runs(place)
            if count == 1:
                scores[1] = run.curve[
                    min((step for step in run.curve if step >= half), default=run.step)
                ]
            if run.reason == "pruned":
                return "pruned", "pruned half-way through its first seed"
            finals.append(run.score)
            scores[2 * count] = fmean(finals)
            is_judged = count < len(seeds) and count.bit_count() == 1
            if is_judged and scores[2 * count] < _least(channel.folder, 2 * count):
                return "pruned", f"pruned after {count} of {len(seeds)} seeds"
        return "finished", ""

    def _tell(
        self, channel: Channel, number: int, status: str, reason: str, scores: dict[int, float]
    ) -> float:
        with opened_journal(channel.folder) as journal:
            trial = optuna.Trial(journal, number)
            trial.set_user_attr("outcome", [status, reason])
            if status == "failed":  # it stays open for the next launch, and counts as bad till then
                trial.set_user_attr("failed_in", channel.token)
                return math.nan
            for halves, score in scores.items():
                if halves not in journal.trials[number].intermediate_values:
                    trial.report(score, halves)
            if status == "finished":
                journal.tell(trial, score := scores[max(scores)])
                return score
            journal.tell(trial, state=TrialState.PRUNED)
        return math.nan


def status_of(trial: FrozenTrial) -> tuple[str, str]:
    """And its reason. The outcome is noted before it is told, and a kill may come between."""
    status, reason = trial.user_attrs.get("outcome", ["", ""])
    has_ended = trial.state.is_finished() or status == "failed"
    return (status, reason) if has_ended else ("interrupted", "")


def _lock(folder: Path, number: int, stack: ExitStack) -> None:
    (place := trial_folder(folder, number)).mkdir(parents=True, exist_ok=True)
    stack.enter_context(locked(place / ".lock", 0))


def _least(folder: Path, halves: int) -> float:
    """Optuna's MedianPruner would leave out the pruned rivals, and judge by a trial's best mean."""
    with opened_journal(folder) as journal:
        ended = journal.get_trials(states=[TrialState.COMPLETE, TrialState.PRUNED])
    rivals = [
        each.intermediate_values[halves] for each in ended if halves in each.intermediate_values
    ]
    return median(rivals) if len(rivals) >= _LEAST_RIVALS else -math.inf
