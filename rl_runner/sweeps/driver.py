"""The process in which a launcher runs, which leaves the main one free to follow the jobs."""

import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import psutil

from rl_runner.config.hidden_settings import Place, in_one_command
from rl_runner.sweeps.launcher import Launcher, Task
from rl_runner.system.imports import import_for_good
from rl_runner.system.signals import STOP_SIGNALS

_SECONDS_BETWEEN_LOOKS = 0.2


class Order(NamedTuple):
    launcher: Launcher
    task: Task
    jobs: int
    main_process: int
    secrets: Sequence[tuple[Place, Any]] = ()


def drive() -> None:
    """The arguments name modules to import while the main process is still checking the jobs."""
    # Workers inherit this. They stop only where they can save, and an idle one never dies.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    for name in sys.argv[1:]:  # imports only: once torch has computed something, a fork is unsafe
        with suppress(ImportError):
            import_for_good(name)  # or each fork's first collection would copy every page
    order: Order = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_outlive_nobody, args=(order,), daemon=True).start()
    with in_one_command(order.secrets):
        order.launcher.launch(order.task, order.jobs)


def _outlive_nobody(order: Order) -> None:
    """If the main process is killed, local jobs save and stop. A cluster's jobs go on."""
    # Not by waiting for stdin to close: on Windows a pending read blocks the import of NumPy.
    with suppress(psutil.NoSuchProcess):
        main = psutil.Process(order.main_process)
        while main.is_running() and main.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
    if order.launcher.is_on_cluster:
        os._exit(1)
    order.task.channel.stop_file.touch()
