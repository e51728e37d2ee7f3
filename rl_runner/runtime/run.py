"""A trainer under supervision: its log, evaluations, checkpoints and callbacks."""

import time
from collections import deque
from collections.abc import Sequence
from copy import deepcopy
from statistics import fmean
from typing import Any

from rl_runner.algorithms.base import Metrics, crossings
from rl_runner.envs.tracking import Episode
from rl_runner.randomness import GlobalGenerators
from rl_runner.runs.checkpoints import write_checkpoint
from rl_runner.runs.folder import RunFolder
from rl_runner.runs.metrics import MetricWriter
from rl_runner.runtime.callbacks import Callback, CollectResult, Progress, TrainResult
from rl_runner.runtime.evaluation import evaluate
from rl_runner.runtime.reporter import Reporter
from rl_runner.runtime.snapshots import policy_snapshot
from rl_runner.runtime.trainers import Trainer

_SECONDS_BETWEEN_TICKS = 0.2
_RECENT_EPISODES = 20


class Run:
    def __init__(
        self,
        trainer: Trainer,
        folder: RunFolder,
        writer: MetricWriter,
        callbacks: Sequence[Callback],
        reporter: Reporter,
    ) -> None:
        self.trainer, self.folder, self.writer = trainer, folder, writer
        self.callbacks, self.reporter = callbacks, reporter
        self.config, self.algorithm = trainer.config, trainer.algorithm
        self.collector = trainer.collector
        self.metrics: dict[str, float] = {}
        self.unlogged_losses: Metrics = {}
        self.recent_returns: deque[float] = deque(maxlen=_RECENT_EPISODES)
        self.best: dict[str, Any] | None = None
        self.evaluated_at = self.logged_at = 0
        self.stop_reason: str | None = None
        self._collected_at = 0
        self._collected_episodes: list[Episode] = []

    @property
    def step(self) -> int:
        return self.collector.global_step

    def train(self) -> TrainResult:
        started = self._last_row = (self.step, time.monotonic())
        self._tick()
        self._call("on_train_start")
        next_tick = 0.0
        while self.step < self.trainer.total_steps and self.stop_reason is None:
            before = self.step
            self._turn()
            self._on_intervals(before)
            if (now := time.monotonic()) >= next_tick:
                next_tick = now + _SECONDS_BETWEEN_TICKS
                self._tick()
        if self.logged_at != self.step:
            self._log()
        if self.evaluated_at != self.step or self.best is None:
            self._evaluate()
        self.metrics["steps_per_second"] = self._speed_since(started)
        self.save()
        self.folder.set_status("finished", self.step, self.metrics, self.stop_reason)
        result = TrainResult(self.folder.path, self.folder.checkpoint("last"), dict(self.metrics))
        self._call("on_train_end", result)
        return result

    def save(self) -> None:
        checkpoint = policy_snapshot(self.algorithm, self.config, self.step)
        write_checkpoint(self.folder.checkpoint("last"), checkpoint | self.state_dict())
        self.folder.set_status("running", self.step, self.metrics)

    def state_dict(self) -> dict[str, Any]:
        return {
            "trainer": self.trainer.state_dict(),
            "global_generators": GlobalGenerators().state_dict(),
            "writer": self.writer.state_dict(),
            "run": {
                "metrics": self.metrics,
                "unlogged_losses": self.unlogged_losses,
                "recent_returns": list(self.recent_returns),
                "best": self.best,
                "evaluated_at": self.evaluated_at,
                "logged_at": self.logged_at,
            },
        }

    def _turn(self) -> None:
        ends_collecting = self.trainer.collect()
        if self.collector.finished_episodes:
            self._record_episodes()
        if not ends_collecting:
            return
        if self.callbacks:
            result = CollectResult(self.step - self._collected_at, self._collected_episodes)
            self._collected_at, self._collected_episodes = self.step, []
            self._call("on_collect_end", result)
        for update in self.trainer.updates():
            self.unlogged_losses.update(update.metrics)
            if self.callbacks:
                self._call("on_update_end", update)

    def _record_episodes(self) -> None:
        episodes = self.collector.finished_episodes
        for episode in episodes:
            self.writer.write(self.step, episode)
            self.recent_returns.append(episode["episode_return"])
        if self.callbacks:
            self._collected_episodes += episodes
        episodes.clear()

    def _on_intervals(self, before: int) -> None:
        config, now = self.config, self.step
        if crossings(config.log_interval, before, now):
            self._log()
        if crossings(config.eval_interval or 0, before, now):
            self._evaluate()
        if crossings(config.checkpoint_interval, before, now):
            self.save()

    def _tick(self) -> None:
        self.writer.flush()
        recent = fmean(self.recent_returns) if self.recent_returns else None
        self.reporter.progress(self.step, self.trainer.total_steps, recent)

    def _log(self) -> None:
        row = {
            "total_gradient_steps": self.algorithm.gradient_steps,
            "steps_per_second": self._speed_since(self._last_row),
            **self.algorithm.scheduled_values(),
            **{name: float(value) for name, value in self.unlogged_losses.items()},
        }
        self.unlogged_losses = {}
        self.logged_at, self._last_row = self.step, (self.step, time.monotonic())
        self._write(row)

    def _evaluate(self) -> None:
        algorithm = self.algorithm
        row = evaluate(
            algorithm.policy, algorithm.observation_layout, self.config, algorithm.device
        )
        self.evaluated_at = self.step
        self.metrics = {k: v for k, v in self.metrics.items() if not k.startswith("eval_")}
        self._write(row)
        # Of equally good policies the later has had more training, so it takes the place.
        if self.best is None or row["eval_return_mean"] >= self.best["metrics"]["eval_return_mean"]:
            self.best = deepcopy(policy_snapshot(algorithm, self.config, self.step))
            self.best["metrics"] = row
            write_checkpoint(self.folder.checkpoint("best"), self.best)
        self.note(f"step {self.step:,}: {describe_evaluation(row)}")
        self._call("on_eval_end", dict(row))

    def _write(self, row: dict[str, float]) -> None:
        self.writer.write(self.step, row)
        self.metrics |= {"global_step": self.step, **row}

    def note(self, text: str) -> None:
        self.folder.log(text)
        self.reporter.note(text)

    def warn(self, text: str) -> None:
        self.folder.log(f"warning: {text}")
        self.reporter.warn(text)

    def _speed_since(self, mark: tuple[int, float]) -> float:
        return (self.step - mark[0]) / max(time.monotonic() - mark[1], 1e-9)

    def _request_stop(self, reason: str = "requested") -> None:
        self.stop_reason = str(reason)
        self.note(f"step {self.step:,}: stopping early: {reason}")

    def _call(self, hook: str, *result: Any) -> None:
        steps = (self.step, self.trainer.total_steps, self.algorithm.gradient_steps)
        progress = Progress(*steps, self.folder.path, self._request_stop)
        for callback in self.callbacks:
            if hasattr(callback, hook):
                getattr(callback, hook)(progress, *result)


def describe_evaluation(metrics: dict[str, float]) -> str:
    text = (
        f"evaluation return {metrics['eval_return_mean']:.1f} ± {metrics['eval_return_std']:.1f} "
        f"over {metrics['eval_episodes']} episodes"
    )
    if "eval_episodes_cut" in metrics:
        text += f", {metrics['eval_episodes_cut']} of them cut short by eval_max_steps"
    return text
