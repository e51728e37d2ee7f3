"""Running one job, in whichever process Hydra's launcher has put it."""

import math
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rl_runner.cli.sweeps.job import Channel, Job, JobState
from rl_runner.errors import InputError, RunError
from rl_runner.launch import finished_result, launch
from rl_runner.planning import make_plan
from rl_runner.resuming import config_to_repeat
from rl_runner.runs.folder import RunFolder
from rl_runner.runtime.reporter import Reporter
from rl_runner.signals import Stopped

_SECONDS_BETWEEN_STATES = 0.5
_SECONDS_BETWEEN_LOOKS = 0.2


def run_job(job: Job, channel: Channel, has_own_process: bool) -> float:
    """The last evaluation return, for Hydra's sweepers to optimise; NaN if there is none."""
    if channel.stop_file.exists():
        return math.nan
    channel.publish(job.name, JobState())
    if has_own_process or sys.platform != "linux":
        _train(job, channel, is_requeued=has_own_process)
    else:
        # joblib reuses its workers, and ends them all if one dies. A fork gives each job a clean
        # copy of the imports, and keeps a crash to that job.
        child = multiprocessing.get_context("fork").Process(
            target=_train_quietly, args=(job, channel)
        )
        child.start()
        child.join()
        if (channel.read(job.name) or JobState()).status == "running":
            code = child.exitcode or 0
            cause = (
                f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
            )
            _record_failure(job, channel, JobState(), f"its process {cause}", is_dead=True)
    return (channel.read(job.name) or JobState()).metrics.get("eval_return_mean", math.nan)


def _train_quietly(job: Job, channel: Channel) -> None:
    """What the env prints goes to the job's run.log, where it cannot garble the display."""
    with RunFolder.make(job.config).log_path.open("ab") as log:
        for descriptor in (1, 2):
            os.dup2(log.fileno(), descriptor)
    _train(job, channel, is_requeued=False)


def _train(job: Job, channel: Channel, is_requeued: bool) -> None:
    reporter = _JobReporter(job.name, channel)
    state = reporter.state
    try:
        config = job.config if job.is_resumed else config_to_repeat(job.config)
        result = finished_result(config)
        if result is None:
            plan = make_plan(config)
            with _stopping_on_request(channel):
                result = launch(plan, plan.build_algorithm(), (), reporter, job.preset)
        state.status, state.metrics = "finished", result.metrics
    except (KeyboardInterrupt, SystemExit) as stop:
        if isinstance(stop, SystemExit) and not (isinstance(stop, Stopped) or reporter.was_saved):
            return _record_failure(job, channel, state, f"it called sys.exit({stop.code!r})", True)
        state.status = "interrupted"
        channel.publish(job.name, state)
        if is_requeued and not channel.stop_file.exists():
            raise  # a job that returned would count as done, and the scheduler would not restart it
    except Exception as error:
        is_explained = isinstance(error, InputError | RunError)
        reason = state.reason or (
            str(error) if is_explained else f"{type(error).__name__}: {error}"
        )
        return _record_failure(job, channel, state, reason, is_dead=False)
    channel.publish(job.name, state)


def _record_failure(
    job: Job, channel: Channel, state: JobState, reason: str, is_dead: bool
) -> None:
    """A run marks its own failures, unless it had not begun or its process is dead."""
    with suppress(InputError, RunError, OSError):
        folder = RunFolder.make(job.config)
        record = folder.read_record()
        if not record or (is_dead and record["status"] == "running"):
            if not record:
                folder.start(job.config, {})
            folder.log(reason if is_dead else traceback.format_exc())
            folder.set_status(
                "failed", folder.record["global_step"], folder.record["metrics"], reason
            )
    state.status, state.reason = "failed", reason
    channel.publish(job.name, state)


@contextmanager
def _stopping_on_request(channel: Channel) -> Iterator[None]:
    """Turn the stop file into SIGTERM, which a job ignores until it is able to save."""
    is_over = threading.Event()

    def watch() -> None:
        while not is_over.wait(_SECONDS_BETWEEN_LOOKS):
            if channel.stop_file.exists():
                signal.raise_signal(signal.SIGTERM)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        is_over.set()
        watcher.join()


class _JobReporter(Reporter):
    def __init__(self, name: str, channel: Channel) -> None:
        self.name, self.channel, self.state = name, channel, JobState()
        self.next_state = 0.0
        self.was_saved = False

    def warn(self, text: str) -> None:
        self.state.messages.append(text)

    def failed(self, text: str) -> None:
        self.state.reason = text

    def resumable(self, run_dir: object) -> None:
        self.was_saved = True

    def progress(self, step: int, total: int, recent_return: float | None) -> None:
        self.state.step, self.state.total, self.state.recent_return = step, total, recent_return
        if time.monotonic() >= self.next_state:
            self.next_state = time.monotonic() + _SECONDS_BETWEEN_STATES
            self.channel.publish(self.name, self.state)
