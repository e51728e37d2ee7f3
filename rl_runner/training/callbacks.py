"""What a run tells the program that started it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rl_runner.algorithms.base import UpdateResult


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


class Callback:
    """Override any of these."""

    def on_train_start(self, progress: Progress) -> None:
        pass

    def on_collect_end(self, progress: Progress, result: CollectResult) -> None:
        """After a rollout, or after `train_frequency` steps."""

    def on_update_end(self, progress: Progress, result: UpdateResult) -> None:
        """After each call of the algorithm's `update`."""

    def on_eval_end(self, progress: Progress, result: dict[str, float]) -> None:
        pass

    def on_train_end(self, progress: Progress, result: TrainResult) -> None:
        pass


class Hooks:
    """For each stage, the callbacks' methods that do something: the others cost a run nothing."""

    def __init__(self, callbacks: Sequence[Callback]) -> None:
        def methods(name: str) -> list[Callable[..., None]]:
            found = [getattr(callback, name) for callback in callbacks if hasattr(callback, name)]
            return [m for m in found if getattr(m, "__func__", m) is not getattr(Callback, name)]

        self.on_train_start = methods("on_train_start")
        self.on_collect_end = methods("on_collect_end")
        self.on_update_end = methods("on_update_end")
        self.on_eval_end = methods("on_eval_end")
        self.on_train_end = methods("on_train_end")
