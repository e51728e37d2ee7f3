"""What a person sees on stderr, and the line that a program reads on stdout."""

import json
import os
import shlex
import sys
import time
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rl_runner.cli.hydra.arguments import quote_for_hydra
from rl_runner.core.digits import score_text
from rl_runner.system.streams import result_stream
from rl_runner.training.reporter import Reporter

if TYPE_CHECKING:
    from rich.progress import Progress

_SECONDS_BETWEEN_LINES = 30


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def print_result(
    run_dir: Path | None, checkpoint: Path, metrics: dict[str, float], **others: Any
) -> None:
    if not result_stream().isatty():
        paths = {"run_dir": run_dir and str(run_dir), "checkpoint_path": str(checkpoint)}
        print(json.dumps({**paths, "metrics": metrics, **others}), file=result_stream(), flush=True)


def command_for(mode: str, run_dir: Path, home: Path | None = None) -> str:
    """A command to paste: the path is quoted for Hydra, then for the shell."""
    inside = run_dir.is_relative_to(home := home or Path.cwd())
    path = os.path.relpath(run_dir, home) if inside else str(run_dir)
    path = f"./{path}" if path.startswith("~") else path
    program = "rl-runner" if sys.argv[0].endswith("rl-runner") else "python -m rl_runner"
    return f"{program} mode={mode} {shlex.quote(f'run_dir={quote_for_hydra(path)}')}"


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


class TerminalReporter(Reporter):
    """A live bar on a terminal, and an occasional plain line anywhere else."""

    def __init__(self) -> None:
        self.home = Path.cwd()  # an env may leave it
        self.bar: Progress | None = None
        self.marks: list[tuple[float, int]] = []
        self.next_line = time.monotonic() + _SECONDS_BETWEEN_LINES

    def note(self, text: str) -> None:
        if self.bar is None:
            say(text)
        else:
            self.bar.console.print(text, markup=False, highlight=False, emoji=False, soft_wrap=True)

    def warn(self, text: str) -> None:
        self.note(f"warning: {text}")

    def resumable(self, run_dir: Path) -> None:
        self.note(f"Resume it with:\n  {command_for('resume', run_dir, self.home)}")

    def failed(self, text: str) -> None:
        self.note(f"failed {text}")

    def compiling(self, done: int, total: int) -> None:
        if done == 0:
            self.note(f"Compiling {total} kernels. Later runs of these shapes find them cached.")
        if sys.stderr.isatty():
            self._draw(done, total, f"{done}/{total} compiled")

    def progress(self, step: int, total: int, recent_return: float | None) -> None:
        now = time.monotonic()
        # Speed is over the last half of the time or so: long updates make a short window jump.
        if not self.marks or now - self.marks[0][0] > 1.5 * (self.marks[-1][0] - self.marks[0][0]):
            self.marks.append((now, step))
        since, step_then = self.marks[max(len(self.marks) - 3, 0)]
        parts = [f"{step:,}/{total:,}"]
        if recent_return is not None:
            parts.append(f"return {score_text(recent_return)}")
        if step > step_then and now > since:
            speed = (step - step_then) / (now - since)
            parts += [f"{speed:,.0f} steps/s", f"{clock((total - step) / speed)} left"]
        if sys.stderr.isatty():
            self._draw(step, total, "  ".join(parts))
        elif now >= self.next_line:
            self.next_line = now + _SECONDS_BETWEEN_LINES
            say("  ".join(parts))

    def __enter__(self) -> "TerminalReporter":
        return self

    def __exit__(self, *error: Any) -> None:
        if self.bar is not None:
            self.bar.stop()
            self.bar = None

    def _draw(self, step: int, total: int, text: str) -> None:
        if self.bar is None:
            from rich.console import Console
            from rich.progress import BarColumn, Progress

            self.bar = Progress(
                BarColumn(bar_width=None),
                "{task.description}",
                console=Console(stderr=True),
                auto_refresh=False,
                transient=True,
                redirect_stdout=sys.stdout.isatty(),
            )
            self.bar.add_task("")
            self.bar.start()
        task = self.bar.task_ids[0]
        self.bar.update(task, completed=step, total=total, description=text, refresh=True)
