"""How often each main preset meets its goal, on seeds that no preset was tuned on.

    python -m tests.benchmarks.presets FOLDER [ENV | ENV:ALGO,ALGO ...] [--first-seed N]

The runs are kept in FOLDER, so a stopped benchmark goes on where it was.
"""

import argparse
import subprocess
import sys
from pathlib import Path
from statistics import median

from rl_runner import load_results

DISCRETE = "ppo,a2c,dqn,noisy_dqn,rainbow"
GOALS = {
    "cartpole": (475, DISCRETE),
    "acrobot": (-90, DISCRETE),
    "pendulum": (-180, "ppo,a2c,sac,td3,ddpg,tqc,crossq,droq"),
    "inverted_pendulum": (950, "sac,td3,tqc,crossq,droq"),
    "mountain_car": (-120, "dqn,rainbow"),
    "mountain_car_continuous": (90, "td3"),
    "lunar_lander": (200, "ppo"),
    "lunar_lander_continuous": (200, "sac,tqc,crossq,droq"),
}
PROTOCOL = ["eval_interval=0", "eval_episodes=50"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("envs", nargs="*", default=GOALS)
    parser.add_argument("--first-seed", type=int, default=2001)
    arguments = parser.parse_args()
    seeds = f"seed=range({arguments.first_seed},{arguments.first_seed + 20})"
    for asked in arguments.envs:
        env, _, chosen = asked.partition(":")
        (goal, algos), place = GOALS[env], arguments.folder / env
        words = [
            "-m",
            f"algo={chosen or algos}",
            f"env={env}",
            seeds,
            *PROTOCOL,
            f"run_dir={place}",
        ]
        subprocess.run(
            [sys.executable, "-m", "rl_runner", *words], stdout=subprocess.DEVNULL, check=True
        )
        for algo, scores in load_results(place).scores().items():
            returns = scores[:, 0].tolist()
            met = sum(value >= goal for value in returns)
            print(
                f"{env} {algo}: {met} of {len(returns)} reach {goal}, median {median(returns):.1f}"
            )


if __name__ == "__main__":
    main()
