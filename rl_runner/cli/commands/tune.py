"""`mode=tune`, and `mode=resume` on a study: from the command to the report."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from rl_runner.cli.commands.sweep import announce
from rl_runner.cli.commands.train import training_config
from rl_runner.cli.display.sweep_display import SweepDisplay
from rl_runner.cli.display.terminal import command_for, say
from rl_runner.cli.hydra.arguments import key_of
from rl_runner.cli.hydra.compose import Composer, Request, section_in
from rl_runner.cli.hydra.config_groups import GROUPS
from rl_runner.cli.hydra.launchers import HydraLauncher, launcher_words
from rl_runner.cli.hydra.stored_launcher import launcher_to_resume
from rl_runner.cli.hydra.sweep_expansion import search_space_in
from rl_runner.cli.outcomes import FAILED
from rl_runner.config.hidden_settings import apart_from_secrets
from rl_runner.config.keys import flatten
from rl_runner.config.search_space import Range, SearchSpace, TuneSettings
from rl_runner.config.train_config import Origin, TrainConfig
from rl_runner.config.values import plain_data
from rl_runner.core.digits import score_text
from rl_runner.errors import InputError
from rl_runner.experiment.checks.glancing import Glances
from rl_runner.experiment.planning import with_defaults
from rl_runner.experiment.working_defaults import naming_the_way_out, worked_out
from rl_runner.registry import get_algorithm_spec
from rl_runner.storage.paths import user_path
from rl_runner.storage.study_file import STUDY_NAME, TRIALS_NAME, WINNER_NAME, StudyFile, read_study
from rl_runner.sweeps.channel import JobState
from rl_runner.sweeps.driver_process import DriverProcess
from rl_runner.sweeps.following import Outcome
from rl_runner.sweeps.study import Study
from rl_runner.sweeps.sweep import Sweep

_DEFAULT_SEEDS = [1, 2, 3]
_MOST_REASONS = 3
_NOT_SEARCHED = (*GROUPS, "algo.name", "env.id", "run_dir", "output_dir", "label")


def tune(
    driver: DriverProcess,
    another_driver: Callable[[], DriverProcess],
    composer: Composer,
    overrides: list[str],
) -> int:
    study = _study_of(composer, [word for word in overrides if key_of(word) != "mode"])
    file, folder = study.file, study.folder
    outcome = study.search(driver, lambda ended: _announce(study, ended))
    if outcome.finished < file.trials:
        return _unfinished(
            outcome, f"{file.trials - outcome.finished} of {file.trials} trials", folder
        )
    if file.winner is None:
        return _status_after_failures(study)
    saving = f" Pruning saved {study.saved_share:.0%} of the steps." if study.saved_share else ""
    say(f"Trial {file.winner} won, and {folder / WINNER_NAME} has its config.{saving}")
    if file.test_seeds:
        if outcome.signal:  # it came as the last trial ended
            return _unfinished(outcome, "The runs on fresh seeds", folder)
        with another_driver() as second:
            test = Sweep.of_jobs(study.test_jobs(), folder / "test", study.launcher)
            outcome = test.run(second, announce)
        if outcome.signal or outcome.launcher_error:
            return _unfinished(outcome, "The runs on fresh seeds", folder)
    from rl_runner.cli.commands.report import report_on  # no job should wait for Matplotlib

    report_on(folder)
    is_untested = bool(file.test_seeds) and outcome.finished < test.size
    return _status_after_failures(study) or FAILED * is_untested


def _status_after_failures(study: Study) -> int:
    """It is said last, where it is read: the winner is the best only of the trials that ran."""
    if not study.failures:
        return FAILED * (study.file.winner is None)
    say(f"{study.failures.total()} of {study.file.trials} trials failed:")
    for reason, count in study.failures.most_common(_MOST_REASONS):
        say(f"  {count} x {reason}")
    say(
        f"{study.folder / TRIALS_NAME} has each one's reason. To try them again:\n"
        f"  {command_for('resume', study.folder)}"
    )
    return FAILED


def _unfinished(outcome: Outcome, what: str, folder: Path) -> int:
    if outcome.launcher_error:
        say(f"The launcher failed:\n{outcome.launcher_error}")
    say(f"{what} did not finish. Go on with:\n  {command_for('resume', folder)}")
    return FAILED if outcome.signal is None else 128 + outcome.signal


def _study_of(composer: Composer, overrides: list[str]) -> Study:
    space, fixed = search_space_in(composer, overrides)
    seeds = space.pop("seed", None)
    request = composer.request(fixed)
    keys, words = dict(request.keys), launcher_words(fixed)
    given = section_in(keys, "tune")
    keys.pop("tune", None)
    folder = user_path(str(keys["run_dir"])).absolute() if keys.get("run_dir") else None
    stored = None if folder is None else read_study(folder)
    if folder is not None and stored is not None:
        given = {"trials": stored.trials, "test_seeds": stored.test_seeds} | given
        words = launcher_to_resume(stored.launcher, folder / STUDY_NAME, words)
    settings = TuneSettings.from_mapping(given)
    origin = Origin()
    if stored is None or "name" in section_in(keys, "algo") or "id" in section_in(keys, "env"):
        file, origin = _new_file(replace(request, keys=keys), space, seeds, fixed)
    elif others := [
        *space,
        *["seed"] * bool(seeds),
        *(apart_from_secrets(keys).keys() - {"run_dir"}),
    ]:
        raise InputError(
            f"A study goes on with tune.* keys and a launcher, and not with {others[0]}."
        )
    else:
        file = stored
    file = replace(
        file, trials=settings.trials, test_seeds=list(dict.fromkeys(settings.test_seeds))
    )
    if any(key_of(word).startswith(("hydra/sweeper", "hydra.sweeper")) for word in fixed):
        raise InputError("mode=tune has a search of its own. Hydra's sweepers are for -m.")
    launcher = HydraLauncher.chosen_by(composer, words)
    output_dir = keys.get("output_dir", TrainConfig.output_dir)
    with naming_the_way_out(origin.way_out):
        study = Study.checked(file, folder, output_dir, launcher, origin.derived)
    if origin.choice:
        say(origin.choice)
    return study


def _new_file(
    request: Request, space: SearchSpace, seeds: Any, fixed: list[str]
) -> tuple[StudyFile, Origin]:
    if refused := [
        key for key in space if key in _NOT_SEARCHED or key.startswith(("tune", "hydra"))
    ]:
        raise InputError(f"A study tunes one algorithm on one env, and cannot search {refused[0]}.")
    if isinstance(seeds, Range):
        raise InputError("seed lists the seeds that every trial runs on, as in seed=1,2,3.")
    if not request.is_literal:
        raise InputError("In a study, no value can follow another with ${...}. Write it out.")
    config = training_config(request)
    if config.has_no_env:
        raise InputError("mode=tune ranks trials by their return, so it needs an env. Add env.id.")
    seeds = seeds or ([config.seed] if "seed" in request.keys else _DEFAULT_SEEDS)
    seeds = list(dict.fromkeys(replace(config, seed=seed).seed for seed in seeds))
    searched = [key.split(".")[1] for key in space if key.startswith("algo.")]
    config = worked_out(config, Glances(), searched)  # once, so trials differ only as searched
    config = replace(with_defaults(config), eval_interval=config.eval_interval, seed=seeds[0])
    if not space:
        settings = get_algorithm_spec(config.algo).settings.from_mapping(config.algo_kwargs)
        idle = settings.for_env_steps if config.is_offline else ()
        shipped = {f"algo.{n}": own for n, own in settings.search_space().items() if n not in idle}
        space = {key: own for key, own in shipped.items() if key not in map(key_of, fixed)}
    if not space:
        raise InputError("Every setting of the search space has been given a value.")
    values = flatten(config.to_keys())
    space = {key: _checked(key, own, values.get(key)) for key, own in space.items()}
    return StudyFile(config.to_keys(), config.origin.preset, space, seeds, 0, []), config.origin


def _checked(key: str, own: Range | list[Any], untuned: Any) -> Range | list[Any]:
    if not isinstance(own, Range):
        if not (isinstance(own, list | tuple) and own):
            raise InputError(f"The search of {key} must be a Range or a list of values: {own!r}.")
        return plain_data({key: own}, "The search space")[key]
    own = Range(*plain_data({key: list(own)}, "The search space")[key])
    if not own.low < own.high or (own.is_log and (own.low <= 0 or own.step != 1)):
        raise InputError(f"{key}: a range must rise, and a log range lie above 0 and have no step.")
    is_whole = (
        type(untuned) is int and not key.startswith("env.") and not (own.low % 1 or own.high % 1)
    )
    return own._replace(low=int(own.low), high=int(own.high)) if is_whole else own


def _announce(study: Study, ended: int) -> SweepDisplay:
    file = study.file
    say(
        f"Tuning {', '.join(file.space)}\n{file.trials - ended} trials"
        + f" ({ended} more ended already)" * bool(ended)
        + f" on the seeds {', '.join(map(str, file.seeds))}, in {study.folder}"
    )
    return _TrialDisplay(study.folder, file.trials, ended)


class _TrialDisplay(SweepDisplay):
    """Bars for the runs, and a line for each trial."""

    def __init__(self, folder: Path, total: int, ended: int) -> None:
        super().__init__(folder, total)
        self.earlier, self.warned = ended, set[str]()

    def _announce(self, name: str, before: JobState, state: JobState) -> None:
        for message in set(state.messages) - self.warned:
            self.warned.add(message)
            self.note(f"{name}: warning: {message}")
        if "-seed" not in name:
            score = state.metrics.get("score")
            outcome = state.reason if score is None else f"mean return {score_text(score)}"
            self.note(f"trial {name.removeprefix('trial')}: {outcome}")

    def _tally(self) -> str:
        trials: Mapping[str, JobState] = {n: s for n, s in self.states.items() if "-seed" not in n}
        return f"{self.earlier + len(trials)} of {self.total} trials have ended"
