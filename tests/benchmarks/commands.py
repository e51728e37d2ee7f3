"""Whole commands, timed from outside.

python -m tests.benchmarks.commands {td3,halfcheetah,startup,sweep,long}
python -m tests.benchmarks.commands against ANOTHER_CHECKOUT
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import mean, median
from typing import NamedTuple

ZOO_TD3 = """
import numpy as np
from stable_baselines3 import TD3
from stable_baselines3.common.noise import NormalActionNoise

noise = NormalActionNoise(np.zeros(1), np.full(1, 0.1))
TD3("MlpPolicy", "Pendulum-v1", learning_rate=1e-3, gamma=0.98, buffer_size=200_000, seed=0,
    learning_starts=10_000, action_noise=noise, policy_kwargs={"net_arch": [400, 300]},
).learn(20_000)
"""

ZOO_SAC = """
import sys
from stable_baselines3 import SAC

SAC("MlpPolicy", "HalfCheetah-v5", learning_starts=10_000, seed=0).learn(int(sys.argv[1]))
"""


class Cost(NamedTuple):
    wall: float
    cpu: float
    megabytes: float


def run(*arguments, **variables):
    environment = {**os.environ, "OMP_NUM_THREADS": "1", **variables}
    silent = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, *arguments], env=environment, **silent)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {' '.join(arguments)}")
    wall = time.perf_counter() - started
    return Cost(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def ours(line, **variables):
    return run("-m", "rl_runner", *line.split(), **variables)


def td3():
    """Our preset, with its ten evaluations, before and after the zoo's settings with none."""

    def cold_and_warm():
        cache = tempfile.mkdtemp(dir=os.getcwd())
        return [ours("algo=td3 env=pendulum", XDG_CACHE_HOME=cache).cpu for _ in range(2)]

    before, baseline, after = cold_and_warm(), run("-c", ZOO_TD3).cpu, cold_and_warm()
    print(f"Stable-Baselines3: {baseline:.1f} CPU-seconds")
    for name, *times in zip(("cold cache", "warm cache"), before, after, strict=True):
        print(f"{name}: {median(times):.1f} CPU-seconds, {baseline / median(times):.1f}x")


def halfcheetah():
    """Our seeds take turns with short runs of the zoo's SAC, whose cost is scaled up from those."""

    def zoo_seconds():
        random_only, learning = (run("-c", ZOO_SAC, str(n)).cpu for n in (10_000, 11_000))
        return random_only, (learning - random_only) / 1000

    line = "algo=sac env=halfcheetah preset=sac_halfcheetah_fast eval_interval=0"
    ours(f"{line} total_timesteps=10_200 compile=true")  # fills the cache
    for zoo_steps, budget in ((100_000, ""), (1_000_000, "total_timesteps=400_000")):
        costs, scores, zoo = [], [], []
        for seed in (811, 812, 813):
            folder = f"{zoo_steps}-{seed}"
            costs.append(ours(f"{line} {budget} seed={seed} run_dir={folder}").cpu)
            scores.append(_last_return(folder))
            start, each_step = zoo_seconds()
            zoo.append(start + each_step * (zoo_steps - 10_000))
            print(f"seed {seed}: {scores[-1]:.0f} in {costs[-1]:.1f} s, zoo about {zoo[-1]:.0f} s")
        print(
            f"{mean(scores):.0f} in {mean(costs):.1f} CPU-seconds with a warm cache, which is "
            f"1/{mean(zoo) / mean(costs):.0f} of the zoo's estimated time for {zoo_steps:,} steps"
        )


def _last_return(folder):
    return json.loads(Path(folder, "run.json").read_text())["metrics"]["eval_return_mean"]


def startup():
    line = "algo=td3 env=pendulum total_timesteps=20 algo.learning_starts=10 eval_interval=0"
    turns = []
    for _ in range(5):
        cache = tempfile.mkdtemp(dir=os.getcwd())
        modes = ("false", "true", "true")
        costs = [ours(f"{line} compile={mode}", XDG_CACHE_HOME=cache) for mode in modes]
        eager, cold, warm = (cost.wall for cost in costs)
        turns.append([ours("--help").wall, eager, cold - eager, warm - eager])
    names = ("--help", "an eager run of 20 steps", "a cold cache adds", "a warm cache adds")
    for name, times in zip(names, zip(*turns, strict=True), strict=True):
        print(f"{name}: {median(times):.2f} s")


def sweep():
    line = "-m algo=td3 env=pendulum seed=1,2,3,4 total_timesteps=50_000"
    ours("algo=td3 env=pendulum total_timesteps=1100 compile=true")  # fills the cache
    for _ in range(2):
        serial, parallel = (ours(f"{line} hydra.launcher.n_jobs={n}").wall for n in (1, 2))
        print(f"serial {serial:.1f} s, on two cores {parallel:.1f} s: {parallel / serial:.2f}")


def long():
    """Speed early and late in a run, and the memory of one a tenth as long."""
    line = "algo=td3 env=pendulum algo.learning_rate_schedule=constant eval_interval=0"
    ours(f"{line} total_timesteps=1100 compile=true")  # fills the cache
    short, full = (ours(f"{line} total_timesteps={n} run_dir={n}") for n in (20_000, 200_000))
    rows = map(json.loads, Path("200000/metrics.jsonl").read_text().splitlines())
    speeds = [row["steps_per_second"] for row in rows if "critic_loss" in row]
    tenth = len(speeds) // 10
    print(
        f"steps/s: first tenth {median(speeds[:tenth]):,.0f}, last {median(speeds[-tenth:]):,.0f}"
    )
    print(f"peak MB: {short.megabytes:.0f} at 20,000 steps, {full.megabytes:.0f} at 200,000")


def against(checkout):
    """Both run at once on one core, so that both meet the same noise. The first turn compiles."""

    def seconds(line, place):
        return ours(line, PYTHONPATH=str(place)).cpu

    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    places = [checkout, Path(__file__).parents[2]]
    for line in ("algo=td3 env=pendulum", "algo=dqn env=cartpole"):
        for _ in range(4):
            with ThreadPoolExecutor() as pool:
                other, this = pool.map(seconds, [line] * 2, places)
            print(f"{line}: {other:.1f} CPU-seconds there, {this:.1f} here: {other / this:.2f}x")


def main():
    benchmarks = {each.__name__: each for each in (td3, halfcheetah, startup, sweep, long, against)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=benchmarks)
    parser.add_argument("checkout", nargs="*", type=os.path.abspath)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        benchmarks[arguments.name](*arguments.checkout)


if __name__ == "__main__":
    main()
