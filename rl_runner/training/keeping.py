"""The policies that a run keeps of its evaluations: the best, and with `keep_checkpoints` all."""

from copy import deepcopy
from functools import partial
from typing import Any

from rl_runner.algorithms.base import Algorithm
from rl_runner.config.train_config import TrainConfig
from rl_runner.evaluation.scores import merit
from rl_runner.storage.checkpoints import write_checkpoint
from rl_runner.storage.folder import RunFolder
from rl_runner.training.snapshots import policy_snapshot


class KeptPolicies:
    def __init__(self, folder: RunFolder, algorithm: Algorithm, config: TrainConfig) -> None:
        self.folder, self.algorithm, self.config = folder, algorithm, config
        self.best: dict[str, Any] | None = None

    def consider(self, step: int, row: dict[str, float]) -> None:
        snapshot = partial(policy_snapshot, self.algorithm, self.config, step)
        rank = partial(merit, config=self.config, limits=self.algorithm.settings.limits())
        if self.config.keep_checkpoints:
            write_into(self.folder, str(step), snapshot())
        # Of equally good policies the later has had more training, so it takes the place.
        if self.best is None or rank(row) >= rank(self.best["metrics"]):
            self.best = deepcopy(snapshot()) | {"metrics": row}
            write_into(self.folder, "best", self.best)

    def put_back(self, evaluated_at: int) -> None:
        """Those that were written after the step that the run goes on from are not its own."""
        for step in self.folder.kept_steps():
            if step > evaluated_at:
                self.folder.checkpoint(str(step)).unlink()
        if self.best is None:
            self.folder.checkpoint("best").unlink(missing_ok=True)
        else:
            write_into(self.folder, "best", self.best)


def write_into(folder: RunFolder, name: str, contents: dict[str, Any]) -> None:
    folder.write(lambda: write_checkpoint(folder.checkpoint(name), contents))
