"""A trainer under supervision: its log, evaluations, checkpoints, callbacks and signals."""

import math
import time
from copy import deepcopy
from typing import Any

import numpy as np
import torch

from rl_runner.algorithms.base import UpdateResult, crossings
from rl_runner.algorithms.optimizer_log import gradient_norms, optimizers_in
from rl_runner.config.train_config import TrainConfig
from rl_runner.core.devices import denormals_flushed
from rl_runner.core.randomness import GlobalGenerators
from rl_runner.envs.episodes import Episode
from rl_runner.errors import RunError
from rl_runner.evaluation.evaluator import AbandonedError
from rl_runner.evaluation.scores import describe_evaluation, goal_reached
from rl_runner.native.runtime.backends import NativeBackend
from rl_runner.storage.folder import RunFolder
from rl_runner.storage.metrics import MetricWriter
from rl_runner.system.credentials import with_settings_filled
from rl_runner.system.signals import SignalWatch
from rl_runner.training.callbacks import CollectResult, Hooks, Progress, TrainResult
from rl_runner.training.collector import Collector
from rl_runner.training.findings.review import Review
from rl_runner.training.held_out import HeldOut
from rl_runner.training.keeping import KeptPolicies, write_into
from rl_runner.training.logs.absences import Absences
from rl_runner.training.logs.episode_log import EpisodeLog
from rl_runner.training.logs.journal import Journal, speed_since
from rl_runner.training.logs.stopwatch import Stopwatch
from rl_runner.training.loop import Trainer
from rl_runner.training.reporter import Reporter
from rl_runner.training.snapshots import algorithm_fingerprint, policy_snapshot
from rl_runner.training.weights import WeightWatch

_SECONDS_BETWEEN_TICKS = 0.2
_SECONDS_BETWEEN_SAVES = 60
_TRAINING_PER_SAVING = 21  # which keeps saving under 5% of the time
_SAVED_ATTRIBUTES = ("evaluated_at", "stop_reason")


class Supervisor:
    """Once `watch` has received a signal, the run saves and returns unfinished."""

    def __init__(
        self,
        config: TrainConfig,
        trainer: Trainer,
        collector: Collector,
        review: Review | HeldOut,
        folder: RunFolder,
        writer: MetricWriter,
        hooks: Hooks,
        reporter: Reporter,
        watch: SignalWatch,
        backend: NativeBackend | None,
    ) -> None:
        self.trainer, self.folder, self.writer = trainer, folder, writer
        self.hooks, self.reporter, self.signals = hooks, reporter, watch.received
        self.watch, self.review = watch, review
        self.config, self.algorithm = config, trainer.algorithm
        self.collector, self.weights = collector, WeightWatch(trainer.algorithm)
        episodes = EpisodeLog(self._write_row, collector.envs)
        self.journal, self.stopwatch = Journal(self._write_row, episodes), Stopwatch(collector)
        self._log_interval = config.log_interval and max(config.log_interval, trainer.stride)
        self.kept = KeptPolicies(folder, self.algorithm, config)
        self.evaluated_at = self.saved_at = 0
        self.stop_reason: str | None = None
        self._run_dir = folder.path  # looked up now and then: it costs a call of the system
        self._collected_at, self._is_in_on_log = 0, False
        self._collected_episodes: list[Episode] = []
        self._absences = Absences(config)
        self.backend, trainer.learner.is_watched = backend, bool(hooks.on_update_end)
        self._last_comparison_at = 0.95 * trainer.total_steps if backend else math.inf
        if backend is not None:
            backend.warn, backend.note = self._on_native_change, folder.log

    @property
    def step(self) -> int:
        return self.collector.global_step

    @property
    def metrics(self) -> dict[str, float]:
        return self.journal.metrics

    def train(self) -> TrainResult | None:
        journal, collector = self.journal, self.collector
        journal.start(self.step)
        self.stopwatch.start()
        self._next_tick, self._next_save = 0.0, time.monotonic() + _SECONDS_BETWEEN_SAVES
        self._call("on_train_start")
        try:
            self._do_what_is_due()
            while collector.global_step < self.trainer.total_steps and self.stop_reason is None:
                if self.signals:
                    raise AbandonedError
                self._turn()
                is_due = not 0 < collector.global_step < self._next_step
                if is_due or time.monotonic() >= self._next_look:
                    self._do_what_is_due()
            journal.episodes.flush(self.step)
            if journal.logged_at != self.step or not self.metrics:
                self._log()
            if self.evaluated_at != self.step or self.kept.best is None:
                self.collector.close_envs()
                self._evaluate()
        except AbandonedError:
            self.save()
            return None
        if self.step > journal.started[0]:  # a sitting that only evaluated has no speed of its own
            self.metrics["steps_per_second"] = speed_since(journal.started, self.step)
        self.save()
        self.folder.set_status("finished", self.step, self.metrics, self.stop_reason)
        with self.stopwatch.evaluating():
            found = self.review.conclude(self.folder, self.kept.best, self.note)
        self.folder.record["time_shares"] = self.stopwatch.shares()
        last = self.folder.checkpoint("last")
        return TrainResult(self.folder.path, last, dict(self.metrics), found)

    def end(self, result: TrainResult) -> None:
        self._call("on_train_end", result)

    def save(self) -> None:
        started = time.monotonic()
        self.watch.be_patient(True)
        self.weights.require_sound()
        checkpoint = policy_snapshot(self.algorithm, self.config, self.step) | self.state_dict()
        write_into(self.folder, "last", checkpoint)
        self.saved_at = self.folder.record["checkpoint_step"] = self.step
        self.folder.record["time_shares"] = self.stopwatch.shares()
        self.folder.set_status("running", self.step, self.metrics)
        self.writer.commit()
        self.watch.be_patient(False)
        now = time.monotonic()
        self._next_save = now + max(_SECONDS_BETWEEN_SAVES, _TRAINING_PER_SAVING * (now - started))

    def state_dict(self) -> dict[str, Any]:
        return {
            "trainer": self.trainer.state_dict(),
            "global_generators": GlobalGenerators().state_dict(),
            "writer": self.writer.state_dict(),
            "callbacks": self.hooks.state_dict(self.warn),
            "fingerprint": algorithm_fingerprint(self.algorithm),
            "native": self.backend.history() if self.backend else {"changes": 0, "obstacle": None},
            "run": {
                **self.journal.state_dict(),
                "best": self.kept.best,
                **{name: getattr(self, name) for name in _SAVED_ATTRIBUTES},
            },
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Also puts metrics.jsonl and best.pt back as they were when `state` was saved."""
        state = with_settings_filled(state)  # the secrets in the user's code are known only by now
        self.trainer.load_state_dict(state["trainer"])
        self.hooks.load_state_dict(state["callbacks"])
        GlobalGenerators().load_state_dict(state["global_generators"])
        if self.backend is not None:
            self.backend.changes = state["native"]["changes"]
            if obstacle := state["native"]["obstacle"]:
                self.backend.obstacle, self.algorithm.backend = obstacle, None
                self.warn(f"Going on eagerly, as before: {obstacle}.")
        own = deepcopy(state["run"])  # so that nothing keeps the checkpoint's file mapped
        self.journal.load_state_dict(own)
        vars(self).update({name: own[name] for name in _SAVED_ATTRIBUTES})
        self.kept.best, self.saved_at, self._collected_at = own["best"], self.step, self.step
        if not self.writer.load_state_dict(state["writer"]):
            self.warn("metrics.jsonl has lost rows that it held at the checkpoint.")
        self.kept.put_back(self.evaluated_at)

    def note(self, text: str) -> None:
        self.folder.log(text)
        self.reporter.note(text)

    def warn(self, text: str) -> None:
        self.folder.log(f"warning: {text}")
        self.reporter.warn(text)

    def end_tracking(self) -> None:
        if (tracker := self.writer.tracker) is not None:
            tracker.finish(self.folder.record["status"], is_in_a_hurry=bool(self.signals))
            self._pass_on_news()

    def _pass_on_news(self) -> None:
        for is_warning, text in self.writer.tracker.news() if self.writer.tracker else ():
            (self.warn if is_warning else self.note)(text)

    def _on_native_change(self, text: str) -> None:
        self.warn(f"step {self.step:,}: {text}")
        # Native and eager round differently, and a straight run may have changed over elsewhere.
        if self.folder.record["resumes"] and self.algorithm.backend is None:
            self.folder.doubt_last_resume("native code gave way to eager after it")

    def _should_pause(self) -> object:
        return (
            self.signals or self.collector.finished_episodes or time.monotonic() >= self._next_look
        )

    def _turn(self) -> None:
        until = self._next_step
        if self.hooks.on_log and self.trainer.stride:  # which may act on a row, and at its step
            until = min(until, max(self.journal.episodes.next_row_at, self.step + 1))
        ends_collecting = self.trainer.collect(until, self._should_pause)
        if self.collector.finished_episodes:
            self._record_episodes()
        if not ends_collecting:
            return
        if self.hooks.on_collect_end:
            step = self.trainer.step
            result = CollectResult(step - self._collected_at, self._collected_episodes)
            self._collected_at, self._collected_episodes = step, []
            self._call("on_collect_end", result)
        self.stopwatch.begin("learning")
        if self.algorithm.backend is not None:  # which flushes them itself
            self._update()
        else:
            with denormals_flushed():
                self._update()
        self.journal.require_finite_losses(self.weights.find_non_finite)
        self.stopwatch.end()

    def _update(self) -> None:
        self.watch.be_patient(True)
        for update in self.trainer.updates():
            self.journal.unlogged_losses.update(update.metrics)
            if self.hooks.on_update_end:
                self.watch.be_patient(False)
                self._call("on_update_end", _with_tensors(update))
                self.watch.be_patient(True)
        self.watch.be_patient(False)

    def _record_episodes(self) -> None:
        for first_step, episodes in self.collector.finished_episodes:
            self.journal.episodes.add(first_step, episodes)
            if self.hooks.on_collect_end:
                self._collected_episodes += episodes
            self._absences.look_in(episodes)
        self.collector.finished_episodes.clear()

    def _do_what_is_due(self) -> None:
        """Each is due by when it was last done, so what a stop cut short is done on resuming."""
        config, step, now = self.config, self.step, time.monotonic()
        is_ahead = not step and self.trainer.has_learned_ahead
        if crossings(self._log_interval, self.journal.logged_at, step) or (
            is_ahead and not self.metrics
        ):
            self._log()
        is_first = is_ahead and config.eval_interval and self.kept.best is None
        if is_first or crossings(config.eval_interval or 0, self.evaluated_at, step):
            self._evaluate()
        if crossings(config.checkpoint_interval, self.saved_at, step) or now >= self._next_save:
            self.save()
        if step >= self._last_comparison_at and self.backend is not None:
            self._last_comparison_at = math.inf
            self.backend.compare_again()
        if now >= self._next_tick:
            self._next_tick = now + _SECONDS_BETWEEN_TICKS
            self.writer.flush()
            self._pass_on_news()
            self._run_dir = self.folder.path
            self.reporter.progress(step, self.trainer.total_steps, self.journal.recent_return())
        intervals = (self._log_interval, config.eval_interval, config.checkpoint_interval)
        steps = [(step // interval + 1) * interval for interval in intervals if interval]
        self._next_step = math.ceil(
            min([*steps, self._last_comparison_at, self.trainer.total_steps])
        )
        self._next_look = min(self._next_tick, self._next_save)

    def _log(self) -> None:
        algorithm, journal = self.algorithm, self.journal
        norms = gradient_norms(optimizers_in(vars(algorithm)))
        journal.log(self.step, algorithm.gradient_steps, algorithm.scheduled_values(), norms)

    def _evaluate(self) -> None:
        self.weights.require_sound()  # NaNs still choose discrete actions, and may score
        may_stop = self.stop_reason or self.config.stop_at or self.hooks.on_eval_end
        try:
            with self.stopwatch.evaluating():
                row = self.review.evaluate(bool(self.step >= self.trainer.total_steps or may_stop))
        except AbandonedError:
            raise
        except Exception:
            self.save()  # training is unharmed, and may be hours past the last checkpoint
            raise
        if (harm := self.review.harm) is not None:
            raise RunError(harm)
        self.evaluated_at = self.step
        self.journal.add_evaluation(self.step, row)
        for warning in self._absences.warnings_after(row):
            self.warn(warning)
        self.kept.consider(self.step, row)
        limits = self.algorithm.settings.limits()
        self.note(f"step {self.step:,}: {describe_evaluation(row, limits)}")
        if (reason := goal_reached(row, self.config, limits)) and self.stop_reason is None:
            self._request_stop(reason)
        self._call("on_eval_end", dict(row))

    def _write_row(self, row: dict[str, float], step: int) -> None:
        self.writer.write(step, seconds := self.journal.seconds, row)
        if self.hooks.on_log and not self._is_in_on_log:  # which may itself log
            self._is_in_on_log = True
            self._call("on_log", {"global_step": step, "wall_time": seconds, **row})
            self._is_in_on_log = False

    def _log_own(self, row: Any) -> None:
        self.journal.add_own(self.step, row, self.algorithm.scheduled_values())

    def _request_stop(self, reason: str = "requested") -> None:
        self.stop_reason = str(reason)
        self.note(f"step {self.step:,}: stopping early: {reason}")

    def _call(self, hook: str, *result: Any) -> None:
        if not (methods := getattr(self.hooks, hook)):
            return
        progress = Progress(
            self.step,
            self.trainer.total_steps,
            self.algorithm.gradient_steps,
            self._run_dir,
            self._request_stop,
            self.config,
            self.algorithm,
            self.collector.set_env_attr,
            self._log_own,
        )
        for method in methods:
            method(progress, *result)


def _with_tensors(update: UpdateResult) -> UpdateResult:
    """Native updates give numbers and arrays."""

    def tensor(value: Any) -> Any:
        return torch.as_tensor(value) if isinstance(value, np.ndarray | float) else value

    metrics = {name: tensor(value) for name, value in update.metrics.items()}
    return UpdateResult(metrics, update.num_gradient_steps, tensor(update.priorities))
