"""The share of a core that `watch` takes with 1,000 runs, and what a run pays to be watched.

    python -m tests.benchmarks.watching [view] [run]

`watch` runs in a real terminal of 160x50, on 5 envs, 20 variants and 10 seeds. Each run has 20
evaluations among 3,000 rows. Every 2 seconds, each run that is going on gets a new pulse and
20 rows. After the first frame, the CPU time of its process is taken over a minute.
A run's timers are timed alone, and set against a step of the smallest native loops.
The exit status is 1 if that is 5% of a core, or if a run pays 1%.
"""

import json
import sys
import tempfile
import time
import timeit
from pathlib import Path
from types import SimpleNamespace

import psutil

from tests.benchmarks.report_scaling import write_folder
from tests.cli.watched import SHARES, beat, terminal

SECONDS = 60
ROWS = (json.dumps({"global_step": 1, "episode_return": 1.0, "episode_length": 9}) + "\n") * 20
START_OF_A_FRAME = b"\x1b[H"
SMALLEST = {
    "env_id": "MountainCar-v0",
    "num_envs": 1,
    "compile": True,
    "total_timesteps": 40_960,
    "eval_interval": 0,
    "eval_episodes": 1,
}
LOOPS = {
    "PPO": ("ppo", {"num_steps": 1024, "update_epochs": 1, "minibatch_size": 1024}, 1024),
    "DQN": ("dqn", {"learning_starts": 8, "train_frequency": 1, "batch_size": 8}, 1),
}


def watching(root, running):
    """CPU seconds up to the first frame, the share of a core from then on, and the frames."""
    live = sorted(root.iterdir())[:: 1000 // running]
    for folder in live:
        record = json.loads((folder / "run.json").read_text()) | {"status": "running"}
        (folder / "run.json").write_text(json.dumps(record))

    def go_on(step):
        for folder in live:
            beat(folder, global_step=step, steps_per_second=100, time_shares=SHARES)
            with (folder / "metrics.jsonl").open("a") as file:
                file.write(ROWS)

    go_on(0)
    with terminal(f"watch run_dir={root}", 160, 50) as shown:
        shown.wait_for(f"{running:,} running", "time left")
        process, started, earlier = psutil.Process(shown.process.pid), time.time(), len(shown.bytes)
        first, next_rows = sum(process.cpu_times()[:2]), 0
        while (elapsed := time.time() - started) < SECONDS:
            if elapsed >= next_rows:
                next_rows += 2
                go_on(next_rows * 100)
            shown.read()
        assert f"{running:,} running" in shown.text
        share = (sum(process.cpu_times()[:2]) - first) / elapsed
        return first, share, shown.bytes[earlier:].count(START_OF_A_FRAME)


def cpu_seconds_of(code, **names):
    return min(timeit.repeat(code, timer=time.process_time, globals=names, repeat=3)) / 1e6


def cost_to_a_run(root):
    """Prints the timers' share of each loop, and gives the largest, with the pulse's added."""
    from rl_runner import TrainConfig, train
    from rl_runner.storage.pulse import Pulse
    from rl_runner.training.logs.stopwatch import Stopwatch

    own = SimpleNamespace(seconds_in_envs=0.0)
    code = "started = perf_counter(); own.seconds_in_envs += perf_counter() - started"
    of_a_step = cpu_seconds_of(code, perf_counter=time.perf_counter, own=own)
    of_an_update = cpu_seconds_of("watch.begin('learning'); watch.end()", watch=Stopwatch(own))

    class Clock:
        def on_train_start(self, progress):
            self.started = time.process_time()

        def on_train_end(self, progress, result):
            self.step = (time.process_time() - self.started) / progress.global_step

    shares = []
    for name, (algo, settings, steps_to_an_update) in LOOPS.items():
        keys = {"algo": algo, "algo_kwargs": {"hidden_sizes": [8], **settings}, **SMALLEST}
        train(TrainConfig(**keys, output_dir=str(root)), [clock := Clock()])
        shares.append((of_a_step + of_an_update / steps_to_an_update) / clock.step)
        print(f"{name}: a step takes {clock.step * 1e6:.0f} µs, and timers {shares[-1]:.2%} of it")
    started = time.process_time()
    with Pulse(print).beating(root):
        time.sleep(10)
    print(f"The pulse takes {(pulse := (time.process_time() - started) / 10):.2%} of a core")
    return max(shares) + pulse


def main(parts):
    is_too_slow = False
    with tempfile.TemporaryDirectory() as folder:
        if "view" in parts:
            write_folder(root := Path(folder, "runs"), envs=5, variants=20, seeds=10)
            for running in (50, 1000):
                first, share, frames = watching(root, running)
                print(
                    f"{running:,} of 1,000 running: {first:.1f} CPU seconds to the first frame, "
                    f"then {share:.1%} of a core, with a frame every {SECONDS / frames:.1f} s"
                )
                is_too_slow |= share >= 0.05
        if "run" in parts:
            is_too_slow |= cost_to_a_run(Path(folder)) >= 0.01
    return int(is_too_slow)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or ["view", "run"]))
