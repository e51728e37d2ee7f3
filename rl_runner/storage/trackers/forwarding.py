"""The tracker's process: it forwards the rows of metrics.jsonl, each once, over any resumes."""

import json
import os
import secrets
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from rl_runner.storage.trackers.tracker import SECONDS_TO_FINISH
from rl_runner.storage.trackers.tracker_clients import CLIENTS, Client, TrackedRun
from rl_runner.system.locks import locked
from rl_runner.system.signals import STOP_SIGNALS

_BYTES_AT_ONCE = 1_000_000
_SECONDS_BETWEEN_TRIES = 30


class Forwarder:
    """Its files stay open, so it follows a folder that is renamed."""

    def __init__(self, logger: str, folder: str, config: dict[str, Any]) -> None:
        self.logger, self.folder = logger, Path(folder)
        self.run = TrackedRun.at(self.folder, config)
        # Unbuffered, since a resume cuts it short.
        self.rows = (self.folder / "metrics.jsonl").open("rb", buffering=0)
        (path := self.folder / f"{logger}.json").touch()
        self.bookmark = path.open("r+")
        self.client: Client | None = None
        self.size, self.status = 0, "failed"  # which stays if the run is killed
        self.is_over, self.has_news = False, threading.Event()

    def listen(self) -> None:
        for line in sys.stdin:
            vars(self).update(json.loads(line))
            self.has_news.set()
        self.is_over = True
        self.has_news.set()
        time.sleep(SECONDS_TO_FINISH)
        os._exit(1)

    def serve(self, say: Any) -> bool:
        """Until the run ends. Returns whether the tracker has it all."""
        place, has_warned = self._read_bookmark(), False
        while True:
            self.has_news.clear()
            is_last = self.is_over
            try:
                if self.client is None:
                    self.client = self._connect(place)
                    say(False, f"Logging to {self.client.address}")
                self._send(self.client, place)
                if is_last:
                    self.client.finish(self.status)
                    return True
            except Exception as error:  # each client has errors of its own
                if not has_warned:
                    cause = str(error).strip().partition("\n")[0][:300] or type(error).__name__
                    say(
                        True,
                        f"{self.logger} cannot be logged to for now, and the run goes on: {cause}",
                    )
                has_warned = True
                if is_last:
                    return False
            self.has_news.wait(_SECONDS_BETWEEN_TRIES)

    def _connect(self, place: dict[str, Any]) -> Client:
        self._write_bookmark(place)
        client = CLIENTS[self.logger](self.run, place)
        self._write_bookmark(place)
        return client

    def _send(self, client: Client, place: dict[str, Any]) -> None:
        while (unsent := self.size - place["sent"]) > 0:
            self.rows.seek(place["sent"])
            text = self.rows.read(min(unsent, _BYTES_AT_ONCE))
            text = text[: text.rindex(b"\n") + 1]
            rows = [json.loads(line) for line in text.splitlines()]
            for row in rows:  # a tracker has a clock of its own, and takes one value for a step
                row.pop("wall_time", None)
            client.send(rows)
            place["sent"] += len(text)
            self._write_bookmark(place)

    def _read_bookmark(self) -> dict[str, Any]:
        with suppress(ValueError):
            return json.load(self.bookmark)
        return {"token": secrets.token_hex(8), "sent": 0}

    def _write_bookmark(self, place: dict[str, Any]) -> None:
        self.bookmark.seek(0)
        self.bookmark.write(json.dumps(place).ljust(255) + "\n")  # one write, of one length
        self.bookmark.flush()


def forward() -> None:
    for number in STOP_SIGNALS:  # a scheduler signals every process, and the run says when to end
        signal.signal(number, lambda *_: None)
    news = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    def say(is_warning: bool, text: str) -> None:
        with suppress(OSError):
            print(json.dumps([is_warning, text]), file=news, flush=True)

    forwarder = Forwarder(**json.loads(sys.stdin.readline()))
    threading.Thread(target=forwarder.listen, daemon=True).start()
    # That of a run that was killed may still be sending.
    with locked(forwarder.folder / ".tracker.lock", 2 * SECONDS_TO_FINISH):
        sys.exit(0 if forwarder.serve(say) else 1)
