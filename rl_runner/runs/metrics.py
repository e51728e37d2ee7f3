"""metrics.jsonl, and its copy for TensorBoard."""

import json
import os
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

from rl_runner.runs.folder import RunFolder


class MetricWriter:
    def __init__(self, folder: RunFolder) -> None:
        self.file = folder.metrics_path.open("ab")
        self.board = None
        if find_spec("tensorboard") is not None:
            from rl_runner.runs.tensorboard import TensorBoardWriter

            self.board = TensorBoardWriter(folder.path / "tensorboard")

    def write(self, step: int, values: Mapping[str, float]) -> None:
        self.file.write(json.dumps({"global_step": step, **values}).encode() + b"\n")
        if self.board is not None:
            self.board.write(step, values)

    def flush(self) -> None:
        self.file.flush()
        if self.board is not None:
            self.board.flush()

    def close(self) -> None:
        self.file.close()
        if self.board is not None:
            self.board.close()

    def state_dict(self) -> dict[str, Any]:
        """The rows that a checkpoint counts on reach the disk before it does."""
        self.flush()
        os.fsync(self.file.fileno())
        return {"size": self.file.tell()}
