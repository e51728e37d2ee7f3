"""What a run tells the program that started it."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from rl_runner.algorithms.base import Algorithm, UpdateResult
from rl_runner.algorithms.saved_state import is_plain
from rl_runner.config.train_config import TrainConfig
from rl_runner.errors import InputError
from rl_runner.system.imports import import_listed
from rl_runner.system.object_graph import fingerprint, walk
from rl_runner.system.own_state import has_own_state, restored, stored


@dataclass(frozen=True)
class TrainResult:
    run_dir: Path
    checkpoint_path: Path
    metrics: dict[str, float]


@dataclass(frozen=True)
class CollectResult:
    num_env_steps: int
    episodes: list[dict[str, float]]
    """The episodes that ended in these steps, each with its episode_* metrics."""


@dataclass(frozen=True)
class Progress:
    global_step: int
    total_timesteps: int
    total_gradient_steps: int
    run_dir: Path
    request_stop: Callable[[str], None] = field(repr=False, compare=False)
    """Ends the run after the current step, with its last evaluation and checkpoint."""
    config: TrainConfig = field(repr=False, compare=False)
    algorithm: Algorithm = field(repr=False, compare=False)
    set_env_attr: Callable[[str, Any], None] = field(repr=False, compare=False)
    """Sets an attribute of every training env, or of its wrapper. A resume keeps it."""


class Callback:
    """Override any of these. With `state_dict` and `load_state_dict`, it is saved with the run."""

    def on_train_start(self, progress: Progress) -> None:
        pass

    def on_collect_end(self, progress: Progress, result: CollectResult) -> None:
        """After a rollout, or after `train_frequency` steps."""

    def on_update_end(self, progress: Progress, result: UpdateResult) -> None:
        """After each call of the algorithm's `update`."""

    def on_log(self, progress: Progress, row: dict[str, float]) -> None:
        """For each row that goes to metrics.jsonl."""

    def on_eval_end(self, progress: Progress, result: dict[str, float]) -> None:
        pass

    def on_train_end(self, progress: Progress, result: TrainResult) -> None:
        pass


class Hooks:
    """A run's callbacks: those that were `given` in Python, then those of its config.

    For each stage it has the methods that do something, so the others cost a run nothing.
    """

    def __init__(self, config: TrainConfig, given: Sequence[Callback]) -> None:
        listed = import_listed(config.callbacks, Callback, "callbacks")
        self._configured = [made(**deepcopy(kwargs)) for made, kwargs in listed]
        callbacks = [*given, *self._configured]
        names = [type(callback).__name__ for callback in callbacks]
        self._by_name = {
            name + "'" * names[:index].count(name): callbacks[index]
            for index, name in enumerate(names)
        }
        for name, callback in self._by_name.items():
            if hasattr(callback, "state_dict") != hasattr(callback, "load_state_dict"):
                raise InputError(f"The callback {name} needs both state_dict and load_state_dict.")

        def methods(name: str) -> list[Callable[..., None]]:
            found = [getattr(callback, name) for callback in callbacks if hasattr(callback, name)]
            return [m for m in found if getattr(m, "__func__", m) is not getattr(Callback, name)]

        self.on_train_start = methods("on_train_start")
        self.on_collect_end = methods("on_collect_end")
        self.on_update_end = methods("on_update_end")
        self.on_log = methods("on_log")
        self.on_eval_end = methods("on_eval_end")
        self.on_train_end = methods("on_train_end")
        self.doubts: list[str] = []
        """What `load_state_dict` could not bring back."""

    def state_dict(self, warn: Callable[[str], None]) -> dict[str, Any]:
        """A callback that fails here does not cost the run its checkpoint."""
        states: dict[str, Any] = {}
        for name, callback in self._by_name.items():
            if has_own_state(callback):
                try:
                    states[name] = {
                        "state": stored(cast(Any, callback).state_dict(), f"{name}.state_dict()")
                    }
                except Exception as error:
                    states[name] = {}
                    warn(f"The callback {name} is not saved: {error}.")
            elif any(callback is other for other in self._configured):
                states[name] = {"fingerprint": _fingerprint(callback)}
        return states

    def load_state_dict(self, states: dict[str, Any]) -> None:
        for name in {**states, **self._by_name}:
            callback, saved = cast(Any, self._by_name.get(name)), states.get(name)
            if has_own_state(callback) and saved and "state" in saved:
                callback.load_state_dict(restored(saved["state"]))
            elif callback is None:
                self.doubts.append(f"the callback {name} was not given again")
            elif has_own_state(callback):
                self.doubts.append(f"the checkpoint has no state of the callback {name}")
            elif saved is not None:
                before, now = saved.get("fingerprint", {}), _fingerprint(callback)
                if lost := [key for key in now if before.get(key) != now[key]]:
                    self.doubts.append(
                        f"{name}.{lost[0]} starts afresh, since that callback has no state_dict"
                    )


def _fingerprint(callback: Callback) -> dict[str, int]:
    return fingerprint(walk({n: v for n, v in vars(callback).items() if is_plain(v)}))
