"""CPU seconds of a report over 100 runs, and over 1,000.

    python -m tests.benchmarks.report_scaling

Each run has 20 evaluations among 3,000 rows of metrics, as a million MuJoCo steps leave. The
larger folder has ten times the envs, the variants or the seeds. Starting Python is not counted.
The exit status is 1 if 1,000 runs take a minute, or more than ten times as long as 100.
"""

import itertools
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from rl_runner.analysis.report import write_report
from tests.analysis.synthetic import write_run

STEPS, EVALUATIONS, OTHER_ROWS = 1_000_000, 20, 3000
SMALL = {"envs": 5, "variants": 4, "seeds": 5}
SETTINGS = {f"algo.setting_{number}": number / 7 for number in range(35)}


def write_folder(root, envs, variants, seeds):
    generator = np.random.default_rng(0)
    others = "".join(
        json.dumps({"global_step": step, **{f"metric_{n}": generator.random() for n in range(5)}})
        + "\n"
        for step in range(OTHER_ROWS)
    )
    for env, variant, seed in itertools.product(range(envs), range(variants), range(seeds)):
        returns = generator.normal(100, 60, EVALUATIONS).cumsum().tolist()
        keys = {**SETTINGS, "algo.learning_rate": (variant + 1) / 10_000}
        folder = root / f"{env}-{variant}-{seed}"
        write_run(folder, returns, seed, env=f"Env{env}-v0", keys=keys, steps=STEPS)
        with (folder / "metrics.jsonl").open("a") as file:
            file.write(others)


def seconds_for(shape):
    with tempfile.TemporaryDirectory() as scratch:
        write_folder(Path(scratch), **shape)
        started = time.process_time()
        write_report(Path(scratch))
        return time.process_time() - started


def main():
    seconds_for(dict.fromkeys(SMALL, 1))  # loads the fonts
    small, is_met = seconds_for(SMALL), True
    print(f"  100 runs: {small:5.1f} s  {SMALL}")
    for name, count in SMALL.items():
        large = seconds_for({**SMALL, name: count * 10})
        print(f"1,000 runs: {large:5.1f} s  {large / small:4.1f} times, with {count * 10} {name}")
        is_met &= large < 60 and large <= 10 * small
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
