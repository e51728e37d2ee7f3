"""metrics.jsonl, and its copies for TensorBoard and for a tracker."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

from rl_runner.config.train_config import TrainConfig
from rl_runner.storage.folder import RunFolder
from rl_runner.storage.trackers.tracker import Tracker


class MetricWriter:
    """Appends. Its state is the length of its files, and loading it cuts off what came later."""

    def __init__(self, folder: RunFolder, config: TrainConfig) -> None:
        self.files = {"rows": folder.metrics_path.open("a+b")}
        self.board = None
        self.tracker = None if config.logger is None else Tracker(folder, config)
        if find_spec("tensorboard") is not None:
            from rl_runner.storage.trackers.tensorboard import TensorBoardWriter

            self.board = TensorBoardWriter(folder.path / "tensorboard", config.to_keys())
            self.files["tensorboard"] = self.board.file

    def write(self, step: int, seconds: float, values: Mapping[str, float]) -> None:
        row = {"global_step": step, "wall_time": seconds, **values}
        self.files["rows"].write(json.dumps(row).encode() + b"\n")
        if self.board is not None:
            self.board.write(step, values)

    def commit(self) -> None:
        """A checkpoint now stands behind every row, so no resume will take one back."""
        if self.tracker is not None:
            self.tracker.send_up_to(self.files["rows"].seek(0, os.SEEK_END))

    def flush(self) -> None:
        for file in self.files.values():
            file.flush()

    def close(self) -> None:
        for file in self.files.values():
            with suppress(OSError):  # a full disk, which the run has reported already
                file.close()

    def state_dict(self) -> dict[str, Any]:
        """The rows that a checkpoint counts on reach the disk before it does."""
        self.flush()
        for file in self.files.values():
            os.fsync(file.fileno())
        return {name: file.seek(0, os.SEEK_END) for name, file in self.files.items()}

    def load_state_dict(self, state: dict[str, Any]) -> bool:
        """Returns whether metrics.jsonl still had all of the state's rows."""
        is_whole = self.files["rows"].seek(0, os.SEEK_END) >= state.get("rows", 0)
        for name, file in self.files.items():
            size = state.get(name, 0)
            if file.seek(0, os.SEEK_END) < size:  # keep whole lines; half an event spoils the rest
                file.seek(0)
                size = file.read().rfind(b"\n") + 1 if name == "rows" else 0
            file.truncate(size)
            file.seek(size)
        return is_whole
