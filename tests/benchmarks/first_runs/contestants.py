"""One run of a contestant: ALGO, paper:ALGO, or sb3:ALGO for Stable-Baselines3's defaults."""

import math
import shutil
import time

import torch
from gymnasium.spaces import Box, Dict, Discrete

from rl_runner import Callback, InputError, RunError, load_config, train
from tests.benchmarks.first_runs.scoring import evaluation_seeds, mean_return

SB3_ACTS_IN = {"ppo": (Box, Discrete), "a2c": (Box, Discrete), "dqn": Discrete}


class Stopwatch(Callback):
    """Reads the CPU time at training's last row of metrics, which the evaluation follows."""

    def on_log(self, progress, row):
        if "eval_return_mean" not in row:
            self.algorithm, self.last_row_at = progress.config.algo, time.process_time()


def run(contestant, task, seed, steps, settings, folder):
    """Raises InputError if the contestant cannot act in the env."""
    kind, _, algo = contestant.rpartition(":")
    if kind == "sb3":
        return run_sb3(algo, task, seed, steps)
    keywords = [f"env.{key}={value}" for key, value in task.keywords.items()]
    preset = [f"preset={kind}"] if kind else []
    words = [f"algo={algo}", *preset, f"env.id={task.env_id}", *keywords, f"seed={seed}"]
    protocol = [f"total_timesteps={steps}", "eval_interval=0", f"eval_episodes={task.episodes}"]
    shutil.rmtree(folder, ignore_errors=True)  # a resumed run would count only part of its time
    config = load_config(*words, *protocol, f"run_dir='{folder}'", *settings)
    stopwatch, began = Stopwatch(), time.process_time()
    try:
        value = train(config, [stopwatch]).metrics["eval_return_mean"]
    except RunError as error:
        return {"algorithm": config.algo, "return": -math.inf, "failure": str(error)}
    finally:
        shutil.rmtree(folder / "checkpoints", ignore_errors=True)  # replay buffers fill a disk
    seconds = stopwatch.last_row_at - began
    return {"algorithm": stopwatch.algorithm, "return": value, "cpu_seconds": seconds}


def run_sb3(algo, task, seed, steps):
    import stable_baselines3

    torch.set_num_threads(1)
    with task.make() as env, task.make() as fresh:
        if not isinstance(env.action_space, SB3_ACTS_IN.get(algo, Box)):
            raise InputError(f"{algo} cannot act in {env.action_space}.")
        policy = "MultiInputPolicy" if isinstance(env.observation_space, Dict) else "MlpPolicy"
        model = getattr(stable_baselines3, algo.upper())(policy, env, seed=seed, device="cpu")
        began = time.process_time()
        try:
            model.learn(steps)
        except ValueError as error:  # which is how its distributions refuse NaN
            return {"algorithm": algo, "return": -math.inf, "failure": str(error)}
        seconds = time.process_time() - began
        value = mean_return(
            fresh,
            lambda observation: model.predict(observation, deterministic=True)[0][()],
            evaluation_seeds(seed, task.episodes),
        )
    return {"algorithm": algo, "return": value, "cpu_seconds": seconds}
