"""A small process that ends what a hung env would keep alive.

No thread could: a simulator that hangs in C may never hand the interpreter back. This file is run
as a script, so it imports nothing of the package.
"""

import os
import select
import signal
import sys
import time
from contextlib import suppress

PATIENT, IMPATIENT = b"\xfe", b"\xff"
"""Sent by the run. Any other byte is the number of a signal that it got."""
SECONDS_TO_STOP = 15.0
SECONDS_TO_DIE = 10.0
_SECONDS_BETWEEN_LOOKS = 0.5


def watch(run: int, workers: list[int], to_stop: float, to_die: float) -> None:
    """After SIGTERM or SIGHUP, nudge a run that is stuck, and then kill it."""
    since, is_asked, is_patient, is_nudged = 0.0, False, False, False
    while os.getppid() == run:
        if select.select([0], [], [], _SECONDS_BETWEEN_LOOKS)[0]:
            if not (word := os.read(0, 1)):
                break
            is_patient = word == PATIENT or (is_patient and word != IMPATIENT)
            asks = word[0] in (signal.SIGTERM, signal.SIGHUP)
            if word == IMPATIENT or (asks and not is_asked):
                since = time.monotonic()
            is_asked |= asks
        waited = time.monotonic() - since if is_asked and not is_patient else 0
        if waited > to_stop and not is_nudged:
            is_nudged = True
            os.kill(run, signal.SIGTERM)
        if waited > to_stop + to_die:
            with suppress(OSError):
                os.write(2, b"The run hangs and cannot save. Its last checkpoint stays.\n")
            os.kill(run, signal.SIGKILL)
            break
    # The run is dead. Workers that do not hang see their pipes close, and close their envs.
    deadline = time.monotonic() + to_die / 2
    while (workers := [w for w in workers if _signal_group(w, 0)]) and time.monotonic() < deadline:
        time.sleep(0.05)
    for worker in workers:
        _signal_group(worker, signal.SIGKILL)


def _signal_group(leader: int, number: int) -> bool:
    with suppress(OSError):
        os.killpg(leader, number)
        return True
    return False


if __name__ == "__main__":
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2"):  # a scheduler signals all
        signal.signal(getattr(signal, name), signal.SIG_IGN)
    watch(int(sys.argv[1]), list(map(int, sys.argv[4:])), *map(float, sys.argv[2:4]))
