"""From a plan to a finished run, new or resumed: the one path of the command line and the API."""

import os
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any, cast

import numpy as np

from rl_runner.algorithms.base import Algorithm
from rl_runner.config.train_config import TrainConfig
from rl_runner.config.yaml_files import require_recordable
from rl_runner.core.devices import keep_freed_memory, working_on
from rl_runner.core.randomness import seeded_globals, stream_seed
from rl_runner.envs.groups.choosing import batched_envs, group_of_copies, info_reader
from rl_runner.envs.groups.games import Versus
from rl_runner.envs.groups.stepping import EnvGroup, NoEnvs
from rl_runner.envs.making.given import NONE_GIVEN, GivenEnvs
from rl_runner.errors import InputError, RunError, cause_of, lack_of_room
from rl_runner.experiment.announcing import announce
from rl_runner.experiment.checks.goal_probing import spare_judge
from rl_runner.experiment.checks.probing import (
    require_room_for_evaluation,
    require_spaces_unchanged,
)
from rl_runner.experiment.checks.recorded import forget_data, require_data_unchanged
from rl_runner.experiment.compilation import build_kernels, running_natively
from rl_runner.experiment.evaluating import evaluator_for
from rl_runner.experiment.exactness import doubts_about
from rl_runner.experiment.planning import Plan
from rl_runner.experiment.resuming import allowed_changes, changes_since, stored_config
from rl_runner.experiment.sources import SourceKeeper, Survey
from rl_runner.experiment.staleness import (
    RecordingFolder,
    require_loaded_as_on_disk,
    require_same_run,
)
from rl_runner.experiment.watched_workers import WatchedShare, WatchedWorkers
from rl_runner.native.runtime.backends import NativeBackend
from rl_runner.native.runtime.threads import working_threads
from rl_runner.storage.checkpoints import read_checkpoint
from rl_runner.storage.folder import RunFolder, findings_in
from rl_runner.storage.metrics import MetricWriter
from rl_runner.storage.pulse import Pulse
from rl_runner.storage.sources.reads import forget_traffic
from rl_runner.storage.sources.source_record import DATA_LABEL, latest_sitting, sources_of
from rl_runner.system.imports import staying_in_this_folder
from rl_runner.system.signals import Hung, SignalWatch, stopped_by
from rl_runner.training.callbacks import Callback, Hooks, TrainResult
from rl_runner.training.collector import Collector
from rl_runner.training.findings.review import Review
from rl_runner.training.held_out import HeldOut
from rl_runner.training.loop import DataFirst, Trainer
from rl_runner.training.reporter import Pace, Reporter
from rl_runner.training.self_play import SelfPlay
from rl_runner.training.snapshots import load_algorithm
from rl_runner.training.supervisor import Supervisor
from rl_runner.training.trainers import trainer_for


def finished_result(
    config: TrainConfig, given: GivenEnvs = NONE_GIVEN, callbacks: Sequence[Callback] = ()
) -> TrainResult | None:
    """As `stored_result`, and refused if what the run rested on has changed since."""
    if (result := stored_result(config)) is not None:
        require_same_run(RunFolder(result.run_dir), config, given, callbacks)
    return result


def stored_result(config: TrainConfig) -> TrainResult | None:
    """The result in `run_dir`, if the run there is finished and `config` does not extend it."""
    if config.run_dir is None:
        return None
    folder = RunFolder(config.run_dir)
    record = folder.read_record()
    if record.get("status") != "finished" or config.length > record["total_timesteps"]:
        return None
    return TrainResult(
        folder.path, folder.checkpoint("last"), record["metrics"], findings_in(record)
    )


def launch(
    plan: Plan, algorithm: Algorithm, callbacks: Sequence[Callback], reporter: Reporter
) -> TrainResult:
    """Train to the end. If `run_dir` holds this run already, go on from its last checkpoint."""
    config = plan.config
    require_recordable(config.to_keys())
    build_kernels(plan.compilation, reporter)
    if plan.compilation.compiler is None:
        keep_freed_memory()
    # The watch ends last: a launcher's handler may requeue the job, and the folder must be free.
    with SignalWatch() as watch, ExitStack() as stack:
        stack.callback(forget_traffic)
        stack.callback(forget_data)
        backend = stack.enter_context(running_natively(algorithm, plan.compilation))
        stack.enter_context(working_threads(config, plan.compilation.compiler))
        stack.enter_context(working_on(config.device))
        stack.enter_context(seeded_globals(config.seed, "training globals"))
        home, hooks = os.getcwd(), Hooks(config, callbacks)
        evaluation = None if config.has_no_env else plan.recipe("evaluation")
        survey = Survey(config, plan.given, callbacks)
        unloaded = require_loaded_as_on_disk(survey)
        evaluator = evaluator_for(algorithm, config, evaluation) if evaluation else None
        envs = _training_envs(plan, algorithm)
        stack.enter_context(watch.with_deadline(envs.process_ids))
        stack.enter_context(closing(envs))
        envs.open()
        if plan.env.needs_a_spare_judge:
            spare = spare_judge(plan.recipe("training"), plan.env.observations)
            envs.judge = stack.enter_context(spare)  # type: ignore[method-assign,assignment]
        if evaluation and config.eval_interval and not evaluation.is_gymnasiums:
            require_room_for_evaluation(evaluation)
        rows = plan.env.in_rows(config)
        collector = Collector(envs, rows.num_envs, algorithm.observation_layout, config.seed)
        dataset, held_out = _split(plan)
        trainer = trainer_for(algorithm, collector, rows, plan.env.frame_stack, dataset=dataset)

        with staying_in_this_folder():  # which may be one that an env has chosen
            os.chdir(home)
            folder = RecordingFolder(RunFolder.make(config).path)
            stack.enter_context(folder.lock())
            checkpoint, changes = _inspect(folder, plan, algorithm)
            pulse = stack.enter_context(Pulse(watch.ask_to_stop).beating(folder.path))
            edited = _start(folder, plan, trainer, changes, survey, checkpoint is not None)
            writer = stack.enter_context(closing(MetricWriter(folder, config)))
        review: Review | HeldOut
        if evaluator is None:
            review = HeldOut(algorithm, held_out, cast(DataFirst, trainer).scale)
        else:
            review = Review(config, algorithm, evaluator, lambda: not watch.received)
            if evaluator.backend is not None:
                evaluator.backend.note = folder.log
        run = Supervisor(
            config, trainer, collector, review, folder, writer, hooks, reporter, watch, backend
        )
        stack.callback(run.end_tracking)
        with _recording_failure(run):
            announce(run, plan, checkpoint, changes)
            if unloaded and checkpoint is None:
                run.warn(unloaded)
            _take_up(run, checkpoint, changes, edited)
            del checkpoint
            pulse.news = partial(_news_of, run, Pace())
            result = run.train()
        if result is None:
            name = watch.cause
            folder.set_status("interrupted", run.step, run.metrics, name, at_any_cost=True)
            run.note(f"Stopped by {name} at step {run.step:,}, and saved.")
            reporter.resumable(folder.path)
        else:
            run.end(result)
            folder.write_record(
                at_any_cost=True
            )  # a callback may have kept the result, or written a file
            if watch.received:
                run.note(f"The run is finished, at step {run.step:,}: the signal came too late.")
    if result is None or watch.received:
        raise stopped_by(watch.received[0], folder.path)
    return result


def _split(plan: Plan) -> tuple[Any, Any]:
    """The data to learn from, and without an env the data to be judged by."""
    data = plan.dataset
    return data.split() if data is not None and plan.config.has_no_env else (data, None)


def _news_of(run: Supervisor, pace: Pace) -> dict[str, Any]:
    """For those who watch. The pulse's thread calls it, so it changes nothing of the run."""
    return {
        "global_step": run.step,
        "total_steps": run.trainer.total_steps,
        "steps_per_second": pace.speed(run.step),
        "time_shares": run.stopwatch.shares(),
    }


def _training_envs(plan: Plan, algorithm: Algorithm) -> EnvGroup:
    if plan.config.is_offline:
        return NoEnvs()
    config, recipe = plan.config, plan.recipe("training")
    read_info = info_reader(config)._replace(kept=plan.spec.algorithm.reads_info)
    if recipe.is_batched:
        return batched_envs(recipe, read_info)
    make = partial(group_of_copies(recipe), recipe, plan.env.observations, read_info)
    envs: EnvGroup
    if config.env_workers:
        seeds = [stream_seed(config.seed, "worker globals", n) for n in range(config.env_workers)]
        watched: Any = partial(WatchedShare, make)
        envs = WatchedWorkers(watched, config.num_envs, seeds, plan.env.seats)
    else:
        envs = make(range(config.num_envs))
    if not (recipe.is_a_game and algorithm.learns):
        return envs
    compiler = plan.compilation.compiler
    return Versus(envs, SelfPlay(algorithm, config, NativeBackend(compiler) if compiler else None))


def _start(
    folder: RecordingFolder,
    plan: Plan,
    trainer: Trainer,
    changes: dict[str, str],
    survey: Survey,
    is_resumed: bool,
) -> list[str]:
    """Gives what has been edited since the sitting before."""
    before = sources_of(latest_sitting(folder.record)) if is_resumed else {}
    keeper = SourceKeeper(survey, before, plan.parent.path if plan.parent else None)
    facts: dict[str, Any] = {"machine": plan.compilation.machine(), "sources": keeper.sources}
    facts |= {"learns": trainer.algorithm.learns, "limits": plan.settings.limits()}
    if plan.parent is not None:
        trainer.picker.inherit(plan.parent.picker)
        facts["parent"] = plan.parent.record()
    folder.start(plan.config, changes, facts, survey.files_to_copy())
    folder.keeper = keeper
    # The data's files may have been saved again. Its steps are known to be the same.
    return [name for name in keeper.edited if name != DATA_LABEL]


def _inspect(
    folder: RunFolder, plan: Plan, algorithm: Algorithm
) -> tuple[dict[str, Any] | None, dict[str, str]]:
    """The folder's checkpoint, and how the plan departs from it. It writes nothing."""
    if not folder.holds_files_of_a_run():
        return None, {}
    changes = allowed_changes(stored_config(folder), plan.config)
    path = folder.checkpoint("last")
    if not path.exists():
        if folder.record.get("checkpoint_step") is not None:
            raise InputError(
                f"{path} is missing, and starting over would erase the run's metrics. "
                "Put it back, or start a new run with --config RUN/config.yaml."
            )
        return None, changes
    checkpoint = read_checkpoint(path)
    if "trainer" not in checkpoint:
        raise InputError(f"{path} holds only a policy, as best.pt does. Resuming needs a last.pt.")
    changes = changes_since(checkpoint, path, plan.config)
    require_data_unchanged(plan.dataset, checkpoint)
    require_spaces_unchanged(plan.env, checkpoint)
    load_algorithm(algorithm, checkpoint)  # now, while weights that do not fit are only refused
    return checkpoint, changes


def _take_up(
    run: Supervisor, checkpoint: dict[str, Any] | None, changes: dict[str, str], edited: list[str]
) -> None:
    if checkpoint is None:  # an earlier attempt may have left rows, and a best.pt
        run.writer.load_state_dict({})
        run.kept.put_back(0)
        run.trainer.begin()
        return
    run.load_state_dict(checkpoint)
    if run.config.budget_key in changes:
        run.stop_reason = None
    astray = np.flatnonzero(run.collector.astray).tolist()
    doubts = doubts_about(run, checkpoint, changes, edited)
    if astray:
        run.trainer.restart_episodes(run.collector.astray)
    run.folder.note_resume(run.step, astray, doubts)
    run.folder.set_status("running", run.step, run.metrics)
    run.writer.commit()
    if doubts:
        run.warn(f"The resume is not exact: {'; '.join(doubts)}.")


@contextmanager
def _recording_failure(run: Supervisor) -> Iterator[None]:
    folder = run.folder
    try:
        yield
    except KeyboardInterrupt:
        folder.set_status("interrupted", run.step, run.metrics, "a second Ctrl-C", at_any_cost=True)
        run.reporter.resumable(folder.path)
        raise
    except Hung:
        reason = f"{run.watch.cause}, while an env or a callback hung"
        folder.log(traceback.format_exc())
        folder.set_status("interrupted", run.step, run.metrics, reason, at_any_cost=True)
        run.note(f"Stopped by {reason}, so it could not save. run.log says where it hung.")
        run.reporter.resumable(folder.path)
        raise stopped_by(run.signals[0], folder.path) from None
    except (Exception, SystemExit) as error:
        is_explained = bool(lack_of_room(error)) or isinstance(error, RunError | InputError)
        cause = cause_of(error)
        folder.log(traceback.format_exc())
        reason = f"at step {run.step}: {cause}"
        folder.set_status("failed", run.step, run.metrics, reason, at_any_cost=True)
        saved = folder.record.get("checkpoint_step")
        kept = (
            "No checkpoint was saved yet"
            if saved is None
            else f"The checkpoint of step {saved} stays"
        )
        message = f"{reason.rstrip().removesuffix('.')}.\n{kept} in {folder.path}"
        if way_out := run.config.origin.way_out:
            message += f"\n{way_out}"
        if is_explained:
            raise RunError(message) from error
        run.reporter.failed(message)
        raise
