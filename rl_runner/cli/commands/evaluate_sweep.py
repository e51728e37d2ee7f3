"""`mode=eval` on a sweep: every finished run in every scenario, then a table and a figure."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

from rl_runner.analysis.grouping import Group, group_runs, text_of
from rl_runner.analysis.reading import RunRecord, read_folders
from rl_runner.analysis.robustness import Drawn, Evaluation, write_evaluations
from rl_runner.cli.commands.checkpoint import RECORDINGS, new_stem, take_switch
from rl_runner.cli.commands.report import report_settings, show
from rl_runner.cli.display.terminal import print_result, say
from rl_runner.cli.hydra.compose import Request, folders_in
from rl_runner.cli.outcomes import FAILED
from rl_runner.config.hidden_settings import apart_from_secrets
from rl_runner.config.report_settings import ReportSettings
from rl_runner.errors import InputError, did_you_mean
from rl_runner.evaluation.scores import describe_evaluation
from rl_runner.experiment.evaluating import plan_to_evaluate
from rl_runner.experiment.planning import Plan, plan_from_checkpoint
from rl_runner.storage.checkpoints import find_checkpoint, read_checkpoint
from rl_runner.storage.folder import RunFolder
from rl_runner.storage.paths import make_folder
from rl_runner.storage.study_file import read_study
from rl_runner.sweeps.channel import JobState
from rl_runner.sweeps.driver_process import DriverProcess
from rl_runner.sweeps.evaluations import KEPT, EvaluationJob
from rl_runner.sweeps.following import Observer
from rl_runner.sweeps.launcher import Launcher, Needs
from rl_runner.sweeps.sweep import launch_all
from rl_runner.training.snapshots import config_of


def evaluate_sweep(driver: DriverProcess, requests: list[Request], launcher: Launcher) -> int:
    (root,), settings = folders_in(requests[0].keys["run_dir"]), report_settings(requests[0].keys)
    overrides = [
        {k: v for k, v in r.keys.items() if k not in ("run_dir", "report")} for r in requests
    ]
    are_recorded = [take_switch(own, "record") for own in overrides]
    _require_sense(overrides, settings)
    tuned, scenarios = read_study(root), _scenarios(requests, overrides)
    runs = read_folders([root] if tuned is None else tuned.test_folders(root))
    study = group_runs(runs, settings.new_names, settings.pool_code)
    if not study.groups:
        raise InputError(f"No run in {root} has finished.")
    for run in study.left_out:
        say(f"Left out: {run.name} ({run.status})")
    wanted, jobs, plans = dict[str, Evaluation](), [], []
    recordings: dict[str, Path] = {}
    for group in study.groups:
        trained_at, own = _checked(group, overrides, scenarios[0])
        plans += own
        for run in group.runs:
            names = [str(len(wanted) + number) for number in range(len(requests))]
            for name, scenario in zip(names, scenarios, strict=True):
                wanted[name] = Evaluation(group, run, scenario, {}, trained_at)
            asked = dict(zip(names, overrides, strict=True))
            files = {
                name: _folder_of(run)
                / RECORDINGS
                / f"{new_stem(str(own.get('checkpoint', 'last')))}.csv"
                for name, own in compress(asked.items(), are_recorded)
            }
            recordings |= files
            jobs.append(EvaluationJob(_folder_of(run), asked, files))
    folder = make_folder(root / "evaluations", "run_dir")
    display = _Display(wanted, overrides, recordings)
    needs = Needs.of(plans, [plan.config for plan in plans])
    with RunFolder(folder).lock():
        say(f"Evaluating {len(jobs)} runs in {len(requests)} scenario{'s' * (len(requests) > 1)}")
        for earlier in (root / "report").glob("evaluations.*"):  # this command may write none
            earlier.unlink()
        outcome = launch_all(jobs, folder, launcher, needs, driver, display)
    if outcome.launcher_error:
        say(f"The launcher failed:\n{outcome.launcher_error}")
    if outcome.signal is None and (done := [each for each in wanted.values() if each.metrics]):
        if settings.y not in (known := {name for each in done for name in each.metrics}):
            hint = did_you_mean(settings.y, known)
            raise InputError(f"report.y: no evaluation has {settings.y}. {hint}")
        report = make_folder(root / "report", "run_dir")
        show(write_evaluations(report, study, done, settings))
        say(f"\nFigure: {report / 'evaluations.png'}")
    if missing := len(wanted) - outcome.finished:
        say(f"{missing} of {len(wanted)} evaluations are missing. The same command tries again.")
    return 128 + outcome.signal if outcome.signal else FAILED * bool(missing)


def _scenarios(requests: list[Request], overrides: list[dict[str, Any]]) -> list[dict[str, str]]:
    """The values that vary, as they were typed, and those that all share."""
    first, *others = map(apart_from_secrets, overrides)
    shared = [key for key in first if all(other.get(key, ...) == first[key] for other in others)]
    fixed = {key: text_of(first, key) for key in shared if key not in requests[0].scenario}
    return [{**request.scenario, **fixed} for request in requests]


def _require_sense(overrides: list[dict[str, Any]], settings: ReportSettings) -> None:
    if any(take_switch(own, "video") for own in overrides):
        raise InputError("video=true is for one run. Name its folder with run_dir.")
    names = [str(own.get("checkpoint", "last")) for own in overrides]
    if not all(name in ("last", "best") or name.isdigit() for name in names):
        raise InputError("For a sweep, checkpoint is last, best or a kept step.")
    unused: dict[str, Any] = {"x": "global_step", "smooth": 1, "extra": (), "reference": None}
    if replace(settings, y=settings.score, **unused) != settings:
        raise InputError(
            "mode=eval takes report.band, report.labels, and an eval_* metric as report.y."
        )


def _checked(
    group: Group, overrides: list[dict[str, Any]], varied: Mapping[str, str]
) -> tuple[dict[str, Any], list[Plan]]:
    """The varied keys' values in its training, and a plan for each scenario."""
    checkpoint = read_checkpoint(find_checkpoint(_folder_of(group.runs[0])))
    plans = [
        plan_to_evaluate(checkpoint, {k: v for k, v in own.items() if k != "checkpoint"})
        for own in overrides
    ]
    names = {
        key: key.removeprefix("env.").removeprefix("evaluation.")
        for key in varied
        if key.startswith("env.")
    }
    if not (names and group.learns):
        return {}, plans
    config = config_of(checkpoint, device="cpu")
    recipe = plan_from_checkpoint(checkpoint, config).recipe("training")
    values = {
        key: group.env if name == "id" else recipe.value_of(name) for key, name in names.items()
    }
    values |= {
        key: Drawn(*config.randomize[n]) for key, n in names.items() if n in config.randomize
    }
    return {key: str(v).lower() if isinstance(v, bool) else v for key, v in values.items()}, plans


def _folder_of(run: RunRecord) -> Path:
    assert run.folder is not None
    return run.folder


class _Display(Observer):
    """Says each result, and puts it into `wanted`."""

    def __init__(
        self,
        wanted: dict[str, Evaluation],
        overrides: list[dict[str, Any]],
        recordings: dict[str, Path],
    ) -> None:
        self.wanted, self.overrides, self.said = wanted, overrides, set[str]()
        self.recordings = recordings

    def refresh(self, states: Mapping[str, JobState]) -> None:
        for name in sorted(states.keys() - self.said, key=int):
            self.said.add(name)
            state, (_, run, scenario, metrics, _) = states[name], self.wanted[name]
            title = " ".join([run.name, *(f"{key}={value}" for key, value in scenario.items())])
            if state.status == "failed":
                say(f"{title}: FAILED: {state.reason}")
                continue
            metrics.update(state.metrics)
            source = " (from before)" if state.reason == KEPT else ""
            say(f"{title}: {describe_evaluation(metrics, run.limits)}{source}")
            others: dict[str, Any] = {"scenario": scenario}
            if name in self.recordings:
                others["recording"] = str(self.recordings[name])
                say(
                    f"  Recording: {others['recording']}" + f"\n{state.reason}" * bool(state.reason)
                )
            checkpoint = self.overrides[int(name) % len(self.overrides)].get("checkpoint", "last")
            print_result(
                run.folder, RunFolder(_folder_of(run)).checkpoint(checkpoint), metrics, **others
            )
