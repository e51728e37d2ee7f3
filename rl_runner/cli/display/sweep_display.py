"""One display for all of a sweep's jobs."""

import sys
import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from rl_runner.cli.display.terminal import fitted, print_result, say
from rl_runner.cli.display.trend import Trend
from rl_runner.core.digits import score_text
from rl_runner.errors import InputError
from rl_runner.evaluation.scores import describe_evaluation
from rl_runner.storage.folder import RunFolder, findings_in
from rl_runner.sweeps.channel import JobState
from rl_runner.sweeps.following import Observer
from rl_runner.training.reporter import clock

_SECONDS_BETWEEN_LINES = 30
_MOST_BARS = 16
_WIDTH_OF_A_BAR = 10
_WIDTH_BESIDE_A_NAME = 61


class SweepDisplay(Observer):
    """Says each job's end at once. Between them: live bars on a terminal, else a rare line."""

    def __init__(self, folder: Path, total: int, controllers: Collection[str] = ()) -> None:
        self.folder, self.total = folder, total
        self.untimed = controllers if len(controllers) < total else ()
        self.states: dict[str, JobState] = {}
        self.trends: dict[str, Trend] = defaultdict(Trend)
        self.started = time.monotonic()
        self.next_line = self.started + _SECONDS_BETWEEN_LINES
        self.live = Live(
            console=Console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=False
        )

    def __enter__(self) -> "SweepDisplay":
        if sys.stderr.isatty():
            self.live.start()
        return self

    def __exit__(self, *error: Any) -> None:
        if self.live.is_started:
            self.live.stop()

    def count(self, status: str) -> int:
        return sum(state.status == status for state in self.states.values())

    def note(self, text: str) -> None:
        if self.live.is_started:
            self.live.console.print(Text(text), soft_wrap=True)
        else:
            say(text)

    def stopping(self) -> None:
        self.note("Stopping: the running jobs are saving. Ctrl-C again stops at once.")

    def refresh(self, states: Mapping[str, JobState]) -> None:
        for name, state in states.items():
            if (before := self.states.get(name, JobState())) is not state:
                self.states[name] = state
                self.trends[name].add(state.step, state.recent_return)
                self._announce(name, before, state)
        if self.live.is_started:
            self.live.update(Group(self._bars(), Text(self._tally())), refresh=True)
        elif time.monotonic() >= self.next_line:
            self.next_line = time.monotonic() + _SECONDS_BETWEEN_LINES
            say(self._tally())

    def _announce(self, name: str, before: JobState, state: JobState) -> None:
        for message in state.messages[len(before.messages) :]:
            self.note(f"{name}: warning: {message}")
        folder = RunFolder(self.folder / name)
        if state.status == "finished":
            record = {}
            with suppress(InputError):  # the sweep goes on, and its report names the damaged file
                record = folder.read_record()
            self.note(f"{name}: {describe_evaluation(state.metrics, record.get('limits'))}")
            findings = findings_in(record)
            print_result(folder.path, folder.checkpoint("last"), state.metrics, findings=findings)
        elif state.status == "failed":
            reason = state.reason.removesuffix(f" in {folder.path}").replace("\n", "\n  ")
            self.note(f"{name}: FAILED: {reason}\n  See {folder.log_path}")
        elif state.status == "interrupted" != before.status:
            self.note(f"{name}: stopped near step {state.step:,}")

    def _bars(self) -> Table:
        table = Table.grid(padding=(0, 1))
        running = [item for item in self.states.items() if item[1].status == "running"]
        room = max(self.live.console.width - _WIDTH_BESIDE_A_NAME, 12)
        for name, state in running[:_MOST_BARS]:
            steps = f"{state.step:,}/{state.total:,}" if state.total else "starting"
            score = state.recent_return
            recent = "" if score is None else f"return {score_text(score)}"
            bar = ProgressBar(total=state.total or 1, completed=state.step, width=_WIDTH_OF_A_BAR)
            trend = self.trends[name].line()
            table.add_row(Text(fitted(name, room).rstrip()), bar, steps, recent, trend)
        return table

    def _tally(self) -> str:
        running = [state for state in self.states.values() if state.status == "running"]
        parts = [
            f"{self.count('finished')} of {self.total} jobs finished",
            f"{len(running)} running",
        ]
        for status, word in (("failed", "failed"), ("interrupted", "stopped")):
            if self.count(status):
                parts.append(f"{self.count(status)} {word}")
        if left := self._seconds_left():
            parts.append(f"about {clock(left)} left")
        return ", ".join(parts)

    def _seconds_left(self) -> float:
        """In whole jobs. A failed one, a controller or an earlier sitting tells no pace."""
        done, rest = 0.0, float(self.total - len(self.untimed))
        for name, state in self.states.items():
            if name in self.untimed:
                continue
            total = max(state.total, 1)
            share = 1 if state.status == "finished" else state.step / total
            rest -= share if state.status == "running" else 1
            if state.status != "failed":
                done += share - state.first_step / total
        return (time.monotonic() - self.started) * max(rest, 0) / done if done > 0 else 0
