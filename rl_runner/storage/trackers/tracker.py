"""An experiment tracker as a run sees it: a process that is told how far metrics.jsonl is safe.

Its client is slow to import, and may wait for a server or a login. None of that holds up training.
"""

import json
import queue
import subprocess
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from rl_runner.config.train_config import TrainConfig
from rl_runner.storage.folder import RunFolder
from rl_runner.system.processes import kill_with_descendants, python_command

SECONDS_TO_FINISH = 90
_SECONDS_IN_A_HURRY = 10


class Tracker:
    def __init__(self, folder: RunFolder, config: TrainConfig) -> None:
        self.logger = config.logger
        command = python_command("rl_runner.storage.trackers.forwarding", "forward")
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with folder.log_path.open("ab") as log:
            self.process: Any = subprocess.Popen(
                command, stderr=log, start_new_session=True, **pipes
            )
        self._news: queue.SimpleQueue[tuple[bool, str]] = queue.SimpleQueue()
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()
        self._tell(logger=config.logger, folder=str(folder.path), config=config.to_keys())

    def send_up_to(self, size: int) -> None:
        self._tell(size=size)

    def news(self) -> Iterator[tuple[bool, str]]:
        """Whether each is a warning, and its text."""
        while not self._news.empty():
            yield self._news.get()

    def finish(self, status: str, is_in_a_hurry: bool = False) -> None:
        self._tell(status=status)
        with suppress(OSError):
            self.process.stdin.close()
        with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
            self.process.wait(_SECONDS_IN_A_HURRY if is_in_a_hurry else SECONDS_TO_FINISH)
        kill_with_descendants(self.process)
        self._listener.join(1)
        if self.process.returncode:
            text = f"{self.logger} lacks some rows. mode=resume on this run sends them."
            self._news.put((True, text))

    def _tell(self, **message: Any) -> None:
        with suppress(OSError):
            self.process.stdin.write(json.dumps(message).encode() + b"\n")
            self.process.stdin.flush()

    def _listen(self) -> None:
        with self.process.stdout as lines:
            for line in lines:
                self._news.put(tuple(json.loads(line)))


def catch_up(folder: RunFolder, config: TrainConfig) -> list[tuple[bool, str]]:
    """Send what a finished run's tracker lacks. Gives its news."""
    tracker = Tracker(folder, config)
    tracker.send_up_to(folder.metrics_path.stat().st_size)
    tracker.finish("finished")
    return list(tracker.news())
