"""A run's rows of metrics: its episodes, its losses and its evaluations."""

import math
import reprlib
import time
from collections.abc import Callable, Mapping
from statistics import fmean
from typing import Any

from rl_runner.algorithms.loss_terms import CLASHING
from rl_runner.envs.episodes import success_rate
from rl_runner.errors import RunError
from rl_runner.training.logs.episode_log import EpisodeLog

_MINIMIZED = ("loss", "critic_loss", "actor_loss")
_OF_EVERY_RUN = (
    *("global_step", "wall_time", "total_gradient_steps", "steps_per_second"),
    *("episode_return", "episode_length", "is_success", "success_rate"),
    *("episodes", "episode_return_std"),
)

Row = dict[str, float]


class Journal:
    def __init__(self, write: Callable[[Row, int], None], episodes: EpisodeLog) -> None:
        self.write, self.episodes = write, episodes
        self.metrics: Row = {}
        """The latest value of each, other than the episodes'."""
        self.unlogged_losses: dict[str, Any] = {}
        self._harmless: set[str] = set()
        """Those that were not finite since the last row, while the weights were."""
        self._of_updates, self._of_callbacks = set[str](), set[str]()
        self.logged_at = 0
        self.earlier_seconds = 0.0
        self.start(0)

    def start(self, step: int) -> None:
        self.started = self._last_row = (step, time.monotonic())

    @property
    def seconds(self) -> float:
        """Of training so far, with its evaluations, and without the pauses before resumes."""
        return round(self.earlier_seconds + time.monotonic() - self.started[1], 3)

    def require_finite_losses(self, are_weights_broken: Callable[[], object]) -> None:
        """A metric that is only logged may be NaN, as a mean of no rows is."""
        for name, value in self.unlogged_losses.items():
            if type(number := value) is not float:
                self.unlogged_losses[name] = number = _number(name, value)
            if math.isfinite(number) or name in self._harmless:
                continue
            if name in _MINIMIZED or are_weights_broken():
                raise RunError(
                    f"{name} is {number}: training diverged. A lower algo.learning_rate, "
                    "or smaller rewards and observations, may help"
                )
            self._harmless.add(name)

    def log(self, step: int, gradient_steps: int, scheduled: Row, norms: Row) -> None:
        """A user's metric with the name of one of the gradients' `norms` takes its place."""
        row = {
            "total_gradient_steps": gradient_steps,
            "steps_per_second": speed_since(self._last_row, step),
            **scheduled,
        }
        for name, value in (self.unlogged_losses and norms | self.unlogged_losses).items():
            name = CLASHING * (is_ours(name, scheduled) or name in self._of_callbacks) + name
            self._of_updates.add(name)
            if math.isfinite(number := _number(name, value)):  # JSON has no other numbers
                row[name] = number
            else:
                self.metrics.pop(name, None)
        if (rate := success_rate(self.episodes.recent)) is not None:
            row["success_rate"] = rate
        self.unlogged_losses, self._harmless = {}, set()
        self.logged_at, self._last_row = step, (step, time.monotonic())
        self._add(step, row)

    def add_own(self, step: int, given: Any, scheduled: Row) -> None:
        """A callback's."""
        if not (isinstance(given, Mapping) and all(isinstance(name, str) for name in given)):
            raise RunError(
                f"progress.log takes a dict of numbers by name, not {reprlib.repr(given)}"
            )
        for name in given:
            is_taken = name in self._of_updates or name in self.unlogged_losses
            if is_taken or is_ours(name, scheduled) or name.startswith("info_"):
                raise RunError(
                    f"progress.log: the run logs {name} already, or keeps that name for itself. "
                    "Give your metric another name"
                )
        self._of_callbacks.update(given)
        numbers = {name: _number(name, value) for name, value in given.items()}
        if row := {name: number for name, number in numbers.items() if math.isfinite(number)}:
            self._add(step, row)

    def add_evaluation(self, step: int, row: Row) -> None:
        self.metrics = {k: v for k, v in self.metrics.items() if not k.startswith("eval_")}
        self._add(step, row)

    def recent_return(self) -> float | None:
        returns = [episode["episode_return"] for episode in self.episodes.recent][-20:]
        return fmean(returns) if returns else None

    def state_dict(self) -> dict[str, Any]:
        saved = {name: getattr(self, name) for name in ("metrics", "unlogged_losses", "logged_at")}
        return saved | self.episodes.state_dict() | {"seconds": self.seconds}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.metrics, self.unlogged_losses = state["metrics"], state["unlogged_losses"]
        self.logged_at, self.earlier_seconds = state["logged_at"], state["seconds"]
        self.episodes.load_state_dict(state)

    def _add(self, step: int, row: Row) -> None:
        self.metrics |= {"global_step": step, **row}
        self.write(row, step)


def is_ours(name: str, scheduled: Row) -> bool:
    """Whether an algorithm's metric of this name would be mixed with what the run itself logs."""
    return name in _OF_EVERY_RUN or name in scheduled or name.startswith("eval_")


def speed_since(mark: tuple[int, float], step: int) -> float:
    return (step - mark[0]) / max(time.monotonic() - mark[1], 1e-9)


def _number(name: str, value: Any) -> float:
    try:
        return value.item() if hasattr(value, "item") else float(value)
    except (RuntimeError, TypeError, ValueError):
        found = f"of the shape {list(value.shape)}" if hasattr(value, "shape") else repr(value)
        raise RunError(
            f"the metric {name} is {found}, and must be one number, such as a mean"
        ) from None
