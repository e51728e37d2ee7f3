"""Signals that ask a run to stop. They are noted, and acted on at the next safe point."""

import math
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import Any, cast

from rl_runner.system import watchdog

STOP_SIGNALS = tuple(
    getattr(signal, name)
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
    if hasattr(signal, name)
)


class Stopped(BaseException):
    """A signal stopped a run, which was saved. Uncaught, it ends the process."""

    number: int
    run_dir: Path


class Hung(BaseException):
    """Raised inside whatever keeps a run from stopping when it has been told to."""


class _StoppedByKeyboard(Stopped, KeyboardInterrupt):
    pass


class _StoppedFromOutside(Stopped, SystemExit):
    pass


def stopped_by(number: int, run_dir: Path) -> Stopped:
    stop = _StoppedByKeyboard() if number == signal.SIGINT else _StoppedFromOutside()
    if isinstance(stop, SystemExit):
        stop.code = 128 + number
    stop.number, stop.run_dir = number, run_dir
    return stop


class SignalWatch:
    """Inside `with`, `received` lists the signals so far. A second Ctrl-C raises at once."""

    def __init__(self) -> None:
        self.received: list[int] = []
        self.previous: dict[int, Any] = {}
        self._was_asked = False
        self._pipe: int | None = None
        self._is_patient, self._deadline = False, math.inf

    def __enter__(self) -> "SignalWatch":
        if threading.current_thread() is threading.main_thread():
            self.previous = {n: signal.signal(n, self._note) for n in STOP_SIGNALS if _is_wanted(n)}
        return self

    def __exit__(self, *error: Any) -> None:
        """Put the handlers back, and let a launcher's own now do its part, such as requeueing."""
        for number, handler in self.previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        for number in dict.fromkeys(() if self._was_asked else self.received):
            handler = self.previous[number]
            if callable(handler) and handler is not signal.default_int_handler:
                handler(number, None)

    def ask_to_stop(self) -> None:
        """From any thread. It counts as SIGTERM, but no other handler hears of it."""
        if not (self.received or self._was_asked):
            self._was_asked = True
            if signal.SIGTERM in self.previous:  # a real one also starts the deadline
                signal.raise_signal(signal.SIGTERM)
            else:
                self.received.append(signal.SIGTERM)

    @property
    def cause(self) -> str:
        """Of the stop, to follow the words "stopped by"."""
        return "request" if self._was_asked else signal.Signals(self.received[0]).name

    @contextmanager
    def with_deadline(self, workers: Sequence[int]) -> Iterator[None]:
        """After SIGTERM or SIGHUP this process ends in time, and `workers` never outlive it."""
        if os.name != "posix" or not self.previous:
            yield
            return
        limits = (watchdog.SECONDS_TO_STOP, watchdog.SECONDS_TO_DIE)
        numbers = map(str, (os.getpid(), *limits, *workers))
        command = [sys.executable, "-I", "-S", watchdog.__file__, *numbers]
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
        with subprocess.Popen(command, start_new_session=True, **pipes) as process:
            self._pipe = pipe = cast(Any, process.stdin).fileno()
            os.set_blocking(pipe, False)
            # Python writes each signal's number there at once, even if it runs no handler.
            before = signal.set_wakeup_fd(pipe, warn_on_full_buffer=False)
            self._tell(bytes(self.received))
            _WATCHES_OF_RUNS.append(self)
            try:
                yield
            finally:
                _WATCHES_OF_RUNS.remove(self)
                signal.set_wakeup_fd(before)
                self._pipe = None
                process.kill()

    def be_patient(self, is_patient: bool) -> None:
        """Updates and saving take as long as they take. The deadline starts anew after them."""
        self._is_patient = is_patient
        if self.received:
            self._deadline = math.inf
            self._keep_time()

    def _note(self, number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT and number in self.received:
            raise KeyboardInterrupt
        self.received.append(number)
        if time.monotonic() >= self._deadline:
            self._pipe, self._deadline = None, math.inf  # the watchdog's time now runs out
            raise Hung
        if self._deadline == math.inf:
            self._keep_time()

    def _keep_time(self) -> None:
        if self._pipe is not None and not {signal.SIGTERM, signal.SIGHUP}.isdisjoint(self.received):
            if not self._is_patient:
                self._deadline = time.monotonic() + watchdog.SECONDS_TO_STOP
            self._tell(watchdog.PATIENT if self._is_patient else watchdog.IMPATIENT)

    def _tell(self, words: bytes) -> None:
        if self._pipe is not None:
            with suppress(OSError):
                os.write(self._pipe, words)


_WATCHES_OF_RUNS: list[SignalWatch] = []


def _hold_signals(how: int) -> None:
    if _WATCHES_OF_RUNS:
        signal.pthread_sigmask(how, STOP_SIGNALS)


def _leave_the_run() -> None:
    """A process that an env forks is not the run: its signals are its own."""
    for watch in _WATCHES_OF_RUNS:
        signal.set_wakeup_fd(-1)
        for number, handler in watch.previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
    _hold_signals(signal.SIG_UNBLOCK)
    _WATCHES_OF_RUNS.clear()


if os.name == "posix":
    os.register_at_fork(
        before=lambda: _hold_signals(signal.SIG_BLOCK),
        after_in_parent=lambda: _hold_signals(signal.SIG_UNBLOCK),
        after_in_child=_leave_the_run,
    )


def is_hangup(number: int) -> bool:
    return signal.Signals(number).name == "SIGHUP"


def _is_wanted(number: int) -> bool:
    """`nohup` asks a program to go on, by ignoring SIGHUP for it."""
    return not (is_hangup(number) and signal.getsignal(number) == signal.SIG_IGN)
