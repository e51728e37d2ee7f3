"""Lets a process train for a burst each time it reads a line."""

import json
import resource
import sys
import time

WARM_UP_ROUNDS = 3


class Pacer:
    """Is told of each round of collecting and updating, and pauses training between bursts."""

    def __init__(self, learning_starts):
        self.learning_starts = learning_starts
        self.rounds = 0
        self.deadline = 0.0
        self.start = None

    def round_ended(self, step):
        self.rounds += step > self.learning_starts
        if self.rounds < WARM_UP_ROUNDS or time.perf_counter() < self.deadline:
            return
        speed = self.start and (step - self.start[0]) / (time.process_time() - self.start[1])
        peak_kilobytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        print(
            json.dumps({"speed": speed, "megabytes": peak_kilobytes / 1024}),
            file=sys.__stdout__,
            flush=True,
        )
        seconds = sys.stdin.readline()
        if not seconds:
            raise SystemExit
        self.deadline = time.perf_counter() + float(seconds)
        self.start = (step, time.process_time())
