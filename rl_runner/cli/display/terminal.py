"""What a person sees on stderr, and the line that a program reads on stdout."""

import json
import os
import shlex
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rl_runner.cli.display.trend import Trend
from rl_runner.cli.hydra.arguments import quote_for_hydra
from rl_runner.system.streams import result_stream
from rl_runner.training.reporter import Pace, Reporter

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


def printable(text: str) -> str:
    """What a user wrote, without the characters that would command a terminal."""
    return "".join(character if character.isprintable() else "?" for character in text)


def fitted(name: str, room: int) -> str:
    """To that many cells. A name begins with the algorithm and ends with the seed, so its middle
    gives way."""
    from rich.cells import cell_len, set_cell_size

    if cell_len(name) > room:
        start = room // 3
        name = f"{set_cell_size(name, start)}…{set_cell_size(name[::-1], room - start - 1)[::-1]}"
    return set_cell_size(name, room)


class TerminalReporter(Reporter):
    """A live bar on a terminal, and an occasional plain line anywhere else."""

    def __init__(self) -> None:
        self.home = Path.cwd()  # an env may leave it
        self.bar: Progress | None = None
        self.pace, self.trend = Pace(), Trend()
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
        text = self.pace.describe(step, total, recent_return)
        self.trend.add(step, recent_return)
        if sys.stderr.isatty():
            self._draw(step, total, f"{self.trend.line()}  {text}".lstrip())
        elif time.monotonic() >= self.next_line:
            self.next_line = time.monotonic() + _SECONDS_BETWEEN_LINES
            say(text)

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
