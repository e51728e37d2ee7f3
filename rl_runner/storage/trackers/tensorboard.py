"""TensorBoard's event files, written directly: torch's writer costs a second of imports."""

import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from rl_runner.config.keys import flatten


class TensorBoardWriter:
    def __init__(self, folder: Path, config: Mapping[str, Any]) -> None:
        self.config = config
        folder.mkdir(exist_ok=True)
        self.file = (folder / "events.out.tfevents.0.rl_runner").open("a+b")
        self.records = RecordWriter(self.file)

    def write(self, step: int, values: Mapping[str, float]) -> None:
        if self.file.tell() == 0:
            self._write_event(file_version="brain.Event:2")
            self._write_event(summary=hparams_pb(_as_hyperparameters(self.config)))
        scalars = [Summary.Value(tag=name, simple_value=value) for name, value in values.items()]
        self._write_event(step=step, summary=Summary(value=scalars))

    def _write_event(self, **fields: Any) -> None:
        self.records.write(Event(wall_time=time.time(), **fields).SerializeToString())


def _as_hyperparameters(config: Mapping[str, Any]) -> dict[str, Any]:
    flat = flatten(config).items()
    return {key: v if isinstance(v, int | float | str) else json.dumps(v) for key, v in flat}
