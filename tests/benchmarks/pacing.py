"""Lets a process train for a burst each time it reads a line."""

import json
import os
import resource
import sys
import time

WARM_UP_ROUNDS = 3
THREADS = os.environ.get("BENCHMARK_THREADS", "1")
CLOCK = time.perf_counter if "BENCHMARK_THREADS" in os.environ else time.process_time


class Pacer:
    """Is told of each round of collecting and updating, and pauses training between bursts."""

    def __init__(self, learning_starts):
        self.operations = lambda: 0
        self.learning_starts = learning_starts
        self.rounds = 0
        self.deadline = 0.0
        self.start = (0, 0, 0)

    def round_ended(self, step):
        self.rounds += step > self.learning_starts
        if self.rounds < WARM_UP_ROUNDS or time.perf_counter() < self.deadline:
            return
        now = step, self.operations(), CLOCK()
        steps, operations, seconds = (a - b for a, b in zip(now, self.start, strict=True))
        peak_kilobytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        print(
            json.dumps(
                {
                    "speed": steps / seconds,
                    "rate": operations / seconds,
                    "megabytes": peak_kilobytes / 1024,
                }
            ),
            file=sys.__stdout__,
            flush=True,
        )
        seconds = sys.stdin.readline()
        if not seconds:
            raise SystemExit
        self.deadline = time.perf_counter() + float(seconds)
        self.start = (step, self.operations(), CLOCK())
