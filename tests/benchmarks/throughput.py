"""Steps a second against Stable-Baselines3, and against SBX, rejax and RLtools where installed.

    python -m tests.benchmarks.throughput [ROW ...]

Every side is a process that runs its whole training loop. They take turns on one core, a burst
at a time, and each burst is compared with the first side's of the same turn.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack

import numpy as np

from tests.benchmarks.arithmetic import core_rate
from tests.benchmarks.contestant import resolved_settings
from tests.benchmarks.workloads import WORKLOADS

BASELINE = "stable_baselines3"


def start(name, side, arguments, folder):
    python, module, place = sys.executable, "contestant", None
    if side in ("rejax", "rltools"):
        python, module = arguments.peers, "peers"
    elif side == "sbx":
        python = arguments.peers
    elif side == "other":
        side, place = "native", arguments.other
    environment = dict(os.environ)
    if arguments.threads:
        environment["BENCHMARK_THREADS"] = arguments.threads if side == "threads" else "1"
    side = "native" if side == "threads" else side
    settings = json.dumps(resolved_settings(WORKLOADS[name]))
    command = [python, "-m", f"tests.benchmarks.{module}", name, side, folder, settings]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, cwd=place, env=environment, **pipes)


def report_of(process):
    """Other lines are a library's own."""
    return json.loads(next(line for line in process.stdout if line.startswith('{"speed"')))


def race(name, sides, arguments, folder):
    """Each side's reports, one for each burst."""
    with ExitStack() as stack:
        processes = {
            side: stack.enter_context(start(name, side, arguments, folder)) for side in sides
        }
        for process in processes.values():
            report_of(process)  # warmed up
        reports = {side: [] for side in sides}
        for _ in range(arguments.turns):
            for side, process in processes.items():
                print(arguments.seconds, file=process.stdin, flush=True)
                reports[side].append(report_of(process))
    return reports


def has_module(python, name):
    code = f"import importlib.util as u; raise SystemExit(u.find_spec({name!r}) is None)"
    return subprocess.run([python, "-c", code]).returncode == 0


def measure(name, arguments, folder):
    workload = WORKLOADS[name]
    sides = [peer for peer in workload.peers if has_module(arguments.peers, peer)]
    is_plain = not {"action_mask", "recurrent", "her"} & set(workload.settings)
    if (
        workload.algo != "a2c"
        and is_plain
        and not workload.is_atari
        and has_module(arguments.peers, "sbx")
    ):
        sides.append("sbx")
    sides = (
        [BASELINE] * (workload.settings.get("encoder") is None)
        + ["other"] * bool(arguments.other)
        + sides
    )
    sides += ["eager", "native"] + ["threads"] * bool(arguments.threads)
    sides = [side for side in sides if side not in arguments.without]
    reports = race(name, sides, arguments, folder)
    speeds = {side: np.array([report["speed"] for report in reports[side]]) for side in sides}
    print(f"{name}: the median ratio to {sides[0]}, and its quartiles")
    rate = core_rate()
    for side in sides:
        low, median, high = np.percentile(speeds[side] / speeds[sides[0]], [25, 50, 75])
        share = np.median([report.get("rate", 0) for report in reports[side]]) / rate
        print(
            f"  {side:18}{median:6.2f}x ({low:.2f}-{high:.2f}), {np.median(speeds[side]):,.0f} "
            f"steps/s, peak {reports[side][-1]['megabytes']:,.0f} MB"
            + f", {share:.0%} of the core's {rate / 1e9:.0f} GFLOPS"
            * bool(share),
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"default: {' '.join(WORKLOADS)}")
    parser.add_argument("--turns", type=int, default=11)
    parser.add_argument("--seconds", type=float, default=0.5, help="the least length of a burst")
    parser.add_argument("--peers", default=sys.executable, help="a Python with the other libraries")
    parser.add_argument("--other", help="another checkout of this project, which takes part too")
    parser.add_argument("--without", nargs="*", default=[], help="sides to leave out")
    parser.add_argument("--threads", help="a further native side with so many; all by the clock")
    arguments = parser.parse_args()
    os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    if hasattr(os, "sched_setaffinity") and not arguments.threads:
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.rows or WORKLOADS:
            measure(name, arguments, folder)


if __name__ == "__main__":
    main()
