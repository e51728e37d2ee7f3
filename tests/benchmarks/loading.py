"""CPU seconds and peak memory of reading a million rows of data, and ten million.

    python -m tests.benchmarks.loading [ROWS]

A row has 3 observed numbers, an action and a reward, and an episode has 200 rows. Each reading has
a process of its own, and needs Linux. The exit status is 1 if the peak for ROWS is over twice the
arrays' size, or if a row then takes over 1.5 times as long as with a tenth of them.
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from rl_runner.config.data_settings import DataSettings
from rl_runner.datasets.reading import read_dataset

KINDS = ("csv", "interleaved", "arrays")
LENGTH, SIDE_BY_SIDE = 200, 10


def write_table(path, rows, is_interleaved):
    values = np.random.default_rng(0).normal(size=(LENGTH * SIDE_BY_SIDE, 5))
    cells = [",".join(f"{value:.5f}" for value in row) for row in values]
    places = [(episode, step) for episode in range(SIDE_BY_SIDE) for step in range(LENGTH)]
    places.sort(key=lambda place: place[is_interleaved])
    rests = [
        (episode, f",{text},{int(step == LENGTH - 1 and episode % 2)}\n")
        for (episode, step), text in zip(places, cells, strict=True)
    ]
    with path.open("w") as file:
        file.write("run,a,b,c,power,profit,end\n")
        for first in range(0, rows // LENGTH, SIDE_BY_SIDE):
            file.write("".join(f"{first + episode}{rest}" for episode, rest in rests))


def arrays_of(rows):
    normal, steps = np.random.default_rng(0).standard_normal, np.arange(1, rows + 1)
    return {
        "observations": normal((rows, 3)),
        "actions": normal(rows),
        "rewards": normal(rows),
        "terminated": steps % (2 * LENGTH) == 0,
        "truncated": steps % (2 * LENGTH) == LENGTH,
    }


def resident(name):
    return 1024 * int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def read_here(kind, rows, folder):
    settings, arrays = DataSettings(), arrays_of(rows) if kind == "arrays" else None
    if arrays is None:
        write_table(path := Path(folder, "log.csv"), rows, kind == "interleaved")
        columns = {"reward": "profit", "episode": "run", "terminated": "end"}
        settings = DataSettings(path=str(path), observation=(*"abc",), action=("power",), **columns)
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from here
    before, start = resident("VmRSS"), time.process_time()
    data = read_dataset(settings, arrays)
    seconds, peak = time.process_time() - start, resident("VmHWM") - before
    size = sum(value.nbytes for value in vars(data).values() if isinstance(value, np.ndarray))
    return {"seconds": seconds, "peak": peak, "size": size, "steps": int(data.valid.sum())}


def measure(kind, rows):
    with tempfile.TemporaryDirectory() as folder:
        call = f"read_here({kind!r}, {rows}, {folder!r})"
        code = f"from tests.benchmarks.loading import *; print(json.dumps({call}))"
        root = Path(__file__).parents[2]
        return json.loads(subprocess.check_output([sys.executable, "-c", code], cwd=root))


def main(rows=10_000_000):
    is_good = True
    for kind in KINDS:
        few, many = measure(kind, rows // 10), measure(kind, rows)
        print(
            f"{kind}: {few['seconds']:.2f} s for {rows // 10:,} rows, {many['seconds']:.2f} s for "
            f"{rows:,}, with a peak of {many['peak'] / 1e6:.0f} MB for {many['size'] / 1e6:.0f} MB"
        )
        is_good &= many["peak"] <= 2 * many["size"] and many["seconds"] <= 15 * few["seconds"]
    return 0 if is_good else 1


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
