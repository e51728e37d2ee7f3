"""What is learned from a controller's logs. `python -m tests.benchmarks.from_logs [PLANT ...]`"""

import json
import logging
import math
import sys
import tempfile
from functools import cache
from statistics import median

import numpy as np

from rl_runner import TrainConfig, train
from tests.benchmarks.first_runs import plants
from tests.benchmarks.first_runs.scoring import anchors_of, evaluation_seeds, share_of

PLANTS = {
    "Battery": (plants.Battery, {}),
    "Servo": (plants.Servo, {}),
    "Room": (plants.Room, {}),
    "BatteryDiscrete": (plants.Battery, {"discrete": True}),
    "Inventory": (plants.Inventory, {}),
}
SEEDS, EPISODES, LOGGED_EPISODES = (1, 2, 3), 50, 200
REACHED = 0.99


def made(name):
    kind, arguments = PLANTS[name]
    return kind(**arguments)


@cache
def logs_of(name, is_mixed):
    """The controller's episodes, and in a mix as many of random play between them."""
    env, rows = made(name), []
    env.action_space.seed(0)
    for episode in range(LOGGED_EPISODES * (1 + is_mixed)):
        (observation, _), is_over = env.reset(seed=episode), False
        while not is_over:
            is_random = is_mixed and episode % 2
            action = env.action_space.sample() if is_random else env.rule(observation)
            following, reward, terminated, is_over, _ = env.step(action)
            rows.append((observation, action, reward, following, terminated, is_over))
            observation = following
    names = ("observations", "actions", "rewards", "next_observations", "terminated", "truncated")
    return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))


@cache
def anchors(name, seed):
    return anchors_of(made(name), evaluation_seeds(seed, EPISODES))


def run(name, seed, folder, data=None, **fields):
    """Its folder, and the share of the controller's lead at each evaluation, by step."""
    kind, arguments = PLANTS[name]
    fields = {"total_timesteps": 0, "eval_interval": 0} | fields
    config = TrainConfig(
        env_id=f"{plants.__name__}:{kind.__name__}",
        env_kwargs=arguments,
        seed=seed,
        eval_episodes=EPISODES,
        eval_random=False,
        threads=1,
        output_dir=folder,
        **fields,
    )
    path = train(config, data=data).run_dir
    rows = map(json.loads, (path / "metrics.jsonl").read_text().splitlines())
    scores = {r["global_step"]: r["eval_return_mean"] for r in rows if "eval_return_mean" in r}
    return path, {step: share_of(score, anchors(name, seed)) for step, score in scores.items()}


def offline_share(name, algo, is_mixed, folder):
    runs = [run(name, seed, folder, logs_of(name, is_mixed), algo=algo)[1] for seed in SEEDS]
    return median(shares[max(shares)] for shares in runs)


def steps_to_the_controller(name, data, folder):
    budget = {"total_timesteps": 10_000, "eval_interval": 250}
    runs = [run(name, seed, folder, data, algo="sac", **budget)[1] for seed in SEEDS]
    return median(
        min((step for step in shares if shares[step] >= REACHED), default=math.inf)
        for shares in runs
    )


def ppo_from_a_clone(name, folder):
    """The lowest and the last share."""
    runs = []
    for seed in SEEDS:
        clone, _ = run(name, seed, folder, logs_of(name, False), algo="bc")
        budget = {"total_timesteps": 50_000, "eval_interval": 5000}
        runs.append(run(name, seed, folder, algo="ppo", init_from=str(clone), **budget)[1])
    return median(min(each.values()) for each in runs), median(each[max(each)] for each in runs)


def main(names):
    logging.disable(logging.WARNING)
    for name in names or PLANTS:
        is_discrete = not made(name).action_space.shape
        with tempfile.TemporaryDirectory() as folder:
            row = {"bc, controller": offline_share(name, "bc", False, folder)}
            for algo in ("bc", "cql") if is_discrete else ("bc", "iql", "td3_bc"):
                row[f"{algo}, mix"] = offline_share(name, algo, True, folder)
            row["ppo, lowest"], row["ppo, last"] = ppo_from_a_clone(name, folder)
            if not is_discrete:
                row["sac's steps"] = steps_to_the_controller(name, None, folder)
                row["with logs"] = steps_to_the_controller(name, logs_of(name, False), folder)
        print(name, "; ".join(f"{key} {value:.4g}" for key, value in row.items()), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
