"""One job, and running it in whichever process Hydra's launcher has put it."""

import faulthandler
import math
import multiprocessing
import os
import signal
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Any

import torch

from rl_runner.config.train_config import TrainConfig
from rl_runner.errors import InputError, RunError, cause_of
from rl_runner.experiment.launch import launch, stored_result
from rl_runner.experiment.planning import make_plan, with_defaults
from rl_runner.experiment.resuming import config_to_repeat
from rl_runner.experiment.staleness import require_code_unchanged
from rl_runner.storage.folder import RunFolder, has_a_checkpoint
from rl_runner.storage.pulse import repeating
from rl_runner.sweeps.channel import Channel, JobState
from rl_runner.system.locks import HeldError, locked
from rl_runner.system.processes import signal_at_parents_death
from rl_runner.system.signals import STOP_SIGNALS, Hung, SignalWatch, Stopped
from rl_runner.system.streams import printing_to
from rl_runner.training.callbacks import TrainResult
from rl_runner.training.reporter import Reporter

_SECONDS_BETWEEN_STATES = 0.5
_SECONDS_BETWEEN_LOOKS = 0.2


@dataclass(frozen=True)
class Job:
    name: str
    config: TrainConfig
    listed: TrainConfig | None = None
    """When resuming: the config as asked for, with every `auto` still open. `config` is then a
    checked change of the folder's, and need not equal it."""
    callbacks: tuple[Any, ...] = ()
    code: dict[str, str] = field(default_factory=dict)
    """The digests of the user's modules, as the command found them."""

    def within(self, folder: Path) -> "Job":
        return replace(self, config=replace(self.config, run_dir=str(folder / self.name)))

    def run(self, channel: Channel) -> float:
        """The last evaluation return, for Hydra's sweepers to optimise; NaN if there is none."""
        if channel.tells_to_stop(self.name):
            return math.nan
        # submitit's handler requeues the job and exits. The watch holds it back until all is saved.
        with SignalWatch() if channel.requeues else nullcontext(SignalWatch()) as watch:
            channel.publish(self.name, JobState())
            if sys.platform == "linux":
                _train_in_a_fork(self, channel, watch.received)
            else:
                _train(self, channel)
            state = channel.read(self.name) or JobState()
            if state.status != "interrupted" or channel.tells_to_stop(self.name):
                watch.received.clear()
        if watch.received:  # a job that returned would count as done, and would not be restarted
            raise SystemExit(128 + watch.received[0])
        return state.metrics.get("eval_return_mean", math.nan)


def _train_in_a_fork(job: Job, channel: Channel, signals: list[int]) -> None:
    """A launcher gives up if a process of its own dies. A fork keeps a crash to its job."""
    child = multiprocessing.get_context("fork").Process(target=_train_quietly, args=(job, channel))
    child.start()
    was_stopped = False
    while child.is_alive():
        if (signals or channel.tells_to_stop(job.name)) and child.pid:
            # Again and again, since it ignores a warning of Slurm's until it can save.
            is_warning = signals and signals[0] in (signal.SIGUSR1, signal.SIGUSR2)
            os.kill(child.pid, signals[0] if is_warning else signal.SIGTERM)
            was_stopped = True
        child.join(_SECONDS_BETWEEN_LOOKS)
    state = channel.read(job.name) or JobState()
    if state.status == "running" and (was_stopped or child.exitcode == -signal.SIGTERM):
        _publish_end(job, channel, state, stored_result(job.config))
    elif state.status == "running":
        code = child.exitcode or 0
        names = {-number: number.name for number in signal.Signals}
        cause = f"was killed by {names[code]}" if code in names else f"exited with {code}"
        _record_failure(job, channel, state, f"its process {cause}", is_dead=True)


def _train_quietly(job: Job, channel: Channel) -> None:
    """What the env prints goes to the job's run.log, where it cannot garble the display."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    # Outside its run, a job has nothing to save, and may hang in making an env.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal_at_parents_death(signal.SIGTERM)
    with ExitStack() as stack:
        with suppress(InputError, OSError):
            stack.enter_context(printing_to(RunFolder.make(job.config).log_path))
        faulthandler.enable(2)
        _train(job, channel)


def _train(job: Job, channel: Channel) -> None:
    reporter = _JobReporter(job.name, channel)
    state, parent = reporter.state, os.getppid()

    def stop_if_told() -> None:
        """A stop file, or the launcher's death, becomes SIGTERM, also where no fork is told."""
        if channel.tells_to_stop(job.name) or os.getppid() != parent:
            signal.raise_signal(signal.SIGTERM)

    try:
        job = replace(job, config=with_defaults(job.config))  # a tuner's comes as it was typed
        config = config_to_repeat(job.config) if job.listed is None else job.config
        result = stored_result(config)
        if result is None:
            if not has_a_checkpoint(config):
                require_code_unchanged(job.code)
            plan = make_plan(config)
            with repeating(stop_if_told), least_used_gpu(plan.config.device, channel):
                result = launch(plan, plan.build_algorithm(), job.callbacks, reporter)
    except (KeyboardInterrupt, Stopped, Hung) as stop:
        if isinstance(stop, Stopped) and stop.number == signal.SIGINT:
            channel.stop_file.touch()  # or the next job might start before the main process acts
        result = stored_result(job.config)  # the signal may have come too late
    except SystemExit as error:
        return _record_failure(job, channel, state, f"it called sys.exit({error.code!r})", False)
    except Exception as error:
        return _record_failure(job, channel, state, state.reason or cause_of(error), is_dead=False)
    _publish_end(job, channel, state, result)


def _publish_end(job: Job, channel: Channel, state: JobState, result: TrainResult | None) -> None:
    if result is None:
        state.status = "interrupted"
    else:
        state.status, state.metrics = "finished", result.metrics
    channel.publish(job.name, state)


def _record_failure(
    job: Job, channel: Channel, state: JobState, reason: str, is_dead: bool
) -> None:
    """A run marks its own failures, unless it had not begun or its process is dead."""
    with suppress(InputError, RunError, OSError):
        folder = RunFolder.make(job.config)
        if is_dead or not state.total:
            folder.log(reason if is_dead else traceback.format_exc())
        with folder.lock():  # a run that another process holds has not failed
            if not folder.read_record():
                folder.start(job.config, {}, {}, {})
            record = folder.record
            if record["status"] in ("running", "interrupted"):
                folder.set_status("failed", record["global_step"], record["metrics"], reason)
    state.status, state.reason = "failed", reason
    channel.publish(job.name, state)


@contextmanager
def least_used_gpu(device: str, channel: Channel) -> Iterator[None]:
    """Inside, `cuda` means that GPU. The configs stay alike, so that a report pools them."""
    with ExitStack() as stack:
        if device == "cuda" and (gpus := torch.cuda.device_count()) > 1:
            for seat in count():  # seats go round the GPUs, and each job takes the first free one
                with suppress(HeldError):
                    stack.enter_context(locked(channel.folder / f".seat-{seat}", 0))
                    break
            torch.cuda.set_device(seat % gpus)
        yield


class _JobReporter(Reporter):
    def __init__(self, name: str, channel: Channel) -> None:
        self.name, self.channel, self.state = name, channel, JobState()
        self.next_state = 0.0

    def warn(self, text: str) -> None:
        self.state.messages.append(text)

    def failed(self, text: str) -> None:
        self.state.reason = text

    def progress(self, step: int, total: int, recent_return: float | None) -> None:
        if not self.state.total:
            self.state.first_step = step
        self.state.step, self.state.total, self.state.recent_return = step, total, recent_return
        if time.monotonic() >= self.next_state:
            self.next_state = time.monotonic() + _SECONDS_BETWEEN_STATES
            self.channel.publish(self.name, self.state)
