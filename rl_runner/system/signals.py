"""Signals that ask a run to stop. They are noted, and acted on at the next safe point."""

import signal
import threading
from pathlib import Path
from types import FrameType
from typing import Any

STOP_SIGNALS = tuple(
    getattr(signal, name)
    for name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2")
    if hasattr(signal, name)
)


class Stopped(BaseException):
    """A signal stopped a run, which was saved. Uncaught, it ends the process."""

    number: int
    run_dir: Path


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

    def __enter__(self) -> "SignalWatch":
        if threading.current_thread() is threading.main_thread():
            self.previous = {number: signal.signal(number, self._note) for number in STOP_SIGNALS}
        return self

    def __exit__(self, *error: Any) -> None:
        """Put the handlers back, and let a launcher's own now do its part, such as requeueing."""
        for number, handler in self.previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        for number in dict.fromkeys(self.received):
            handler = self.previous[number]
            if callable(handler) and handler is not signal.default_int_handler:
                handler(number, None)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT and number in self.received:
            raise KeyboardInterrupt
        self.received.append(number)
