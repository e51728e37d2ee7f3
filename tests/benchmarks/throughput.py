"""Steps a second against Stable-Baselines3, and against SBX where it is installed.

    python -m tests.benchmarks.throughput [ROW ...]

Every side is a process that runs its whole training loop. They take turns on one core, a burst
at a time, and each burst is compared with Stable-Baselines3's of the same turn.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import torch
from rich.console import Console
from rich.table import Table

from tests.benchmarks.contestant import our_config, resolved_settings
from tests.benchmarks.shares import env_seconds, product_seconds
from tests.benchmarks.workloads import WORKLOADS

BASELINE = "stable_baselines3"
SIDES = ("sbx", "eager", "native")


def race(name, sides, turns, seconds, folder):
    """Each side's reports, one for each burst."""
    settings = json.dumps(resolved_settings(WORKLOADS[name]))
    processes = {}
    with ExitStack() as stack:
        for side in sides:
            command = [sys.executable, "-m", "tests.benchmarks.contestant", name, side, folder]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            processes[side] = stack.enter_context(subprocess.Popen([*command, settings], **pipes))
            processes[side].stdout.readline()  # warmed up
        reports = {side: [] for side in sides}
        for _ in range(turns):
            for side, process in processes.items():
                print(seconds, file=process.stdin, flush=True)
                reports[side].append(json.loads(process.stdout.readline()))
    return reports


def measure(name, arguments, folder):
    workload = WORKLOADS[name]
    ours = ["eager"] if workload.is_atari else ["eager", "native"]
    has_sbx = find_spec("sbx") and workload.algo != "a2c" and not workload.is_atari
    sides = [BASELINE, *(["sbx"] if has_sbx and not arguments.quick else []), *ours]
    reports = race(name, sides, arguments.turns, arguments.seconds, folder)
    speeds = {side: np.array([report["speed"] for report in reports[side]]) for side in sides}
    cells = {BASELINE: f"{np.median(speeds[BASELINE]):,.0f} steps/s"}
    for side in sides[1:]:
        low, median, high = np.percentile(speeds[side] / speeds[BASELINE], [25, 50, 75])
        cells[side] = f"{median:.2f}x ({low:.2f}-{high:.2f})"
    if not arguments.quick:
        config = replace(our_config(workload, False, folder), eval_episodes=1, eval_max_steps=1)
        in_env = env_seconds(config)
        for side, in_products in product_seconds(config, ours).items():
            speed = np.median(speeds[side])
            cells[side] += f"\nproducts {in_products * speed:.0%}, env {in_env * speed:.0%}"
    for side in sides:
        cells[side] += f"\npeak {reports[side][-1]['megabytes']:,.0f} MB"
    return [cells.get(side, "") for side in (BASELINE, *SIDES)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"default: {' '.join(WORKLOADS)}")
    parser.add_argument("--turns", type=int, default=11)
    parser.add_argument("--seconds", type=float, default=0.5, help="the least length of a burst")
    parser.add_argument("--quick", action="store_true", help="no SBX, and no shares of time")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    table = Table("Work", "Stable-Baselines3", "SBX", "Eager", "Native", show_lines=True)
    table.caption = "Median ratio to Stable-Baselines3, and its quartiles"
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.rows or WORKLOADS:
            table.add_row(name, *measure(name, arguments, folder))
    Console(width=120).print(table)


if __name__ == "__main__":
    main()
