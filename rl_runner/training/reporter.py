"""How a run speaks to a person. This one, the Python API's, speaks only to warn."""

import time
import warnings
from datetime import timedelta
from pathlib import Path

from rl_runner.core.digits import score_text


class Reporter:
    def note(self, text: str) -> None:
        pass

    def warn(self, text: str) -> None:
        warnings.warn(text, stacklevel=2)

    def resumable(self, run_dir: Path) -> None:
        """The run was interrupted."""

    def failed(self, text: str) -> None:
        """The run is about to pass on an exception that is not its own, such as an env's."""

    def compiling(self, done: int, total: int) -> None:
        pass

    def progress(self, step: int, total: int, recent_return: float | None) -> None:
        """Called when training starts, then a few times a second."""


class Pace:
    """Puts a run's progress into words, with its speed and the time that is left."""

    def __init__(self) -> None:
        self.marks: list[tuple[float, int]] = []

    def speed(self, step: int) -> float | None:
        """Over the last half of the time or so: long updates make a short window jump."""
        now = time.monotonic()
        if not self.marks or now - self.marks[0][0] > 1.5 * (self.marks[-1][0] - self.marks[0][0]):
            self.marks.append((now, step))
        since, step_then = self.marks[max(len(self.marks) - 3, 0)]
        return (step - step_then) / (now - since) if step > step_then and now > since else None

    def describe(self, step: int, total: int, recent_return: float | None) -> str:
        parts = [f"{step:,}/{total:,}"]
        if recent_return is not None:
            parts.append(f"return {score_text(recent_return)}")
        if speed := self.speed(step):
            parts += [f"{speed:,.0f} steps/s", f"{clock((total - step) / speed)} left"]
        return "  ".join(parts)


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
