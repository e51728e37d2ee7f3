"""Our side of the benchmark, or that of a library with Stable-Baselines3's classes."""

import json
import os
import sys
from functools import partial
from importlib import import_module

import gymnasium as gym
import torch

from tests.benchmarks.arithmetic import operations_so_far
from tests.benchmarks.pacing import THREADS, Pacer
from tests.benchmarks.workloads import WORKLOADS, baseline_arguments


def our_config(workload, native, output_dir):
    from rl_runner import TrainConfig

    # Another checkout may be from the time when the paper's settings were the only defaults.
    paper = {"preset": "paper"} if hasattr(TrainConfig, "preset") else {}
    return TrainConfig(
        **paper,
        algo=workload.algo,
        env_id=workload.tensor_env or workload.env_id,
        vectorized=workload.vectorized,
        algo_kwargs=workload.settings,
        env_kwargs=workload.env_kwargs,
        num_envs=workload.num_envs,
        total_timesteps=workload.total_timesteps,
        eval_interval=0,
        device="cpu",
        threads=THREADS if THREADS == "auto" else int(THREADS),
        compile=native,
        output_dir=output_dir,
    )


def run_ours(workload, native, output_dir):
    from rl_runner import Callback, train

    class Paced(Callback):
        def on_train_start(self, progress):
            if native:
                pacer.operations = partial(operations_so_far, progress.algorithm.backend)

        def on_collect_end(self, progress, result):
            pacer.round_ended(progress.global_step)

    pacer = Pacer(resolved_settings(workload).get("learning_starts", 0))
    train(our_config(workload, native, output_dir), [Paced()])


def resolved_settings(workload):
    from rl_runner.registry import get_algorithm_spec

    return get_algorithm_spec(workload.algo).settings.from_mapping(workload.settings).to_mapping()


class OfferingMasks(gym.Wrapper):
    def action_masks(self):
        return self.unwrapped.action_mask(self.unwrapped.s)


def run_baseline(workload, library, settings):
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.env_util import make_atari_env, make_vec_env
    from stable_baselines3.common.vec_env import VecFrameStack

    class Paced(BaseCallback):
        def _on_step(self):
            return True

        def _on_rollout_end(self):
            pacer.round_ended(self.num_timesteps)

    pacer = Pacer(settings.get("learning_starts", 0))
    arguments = baseline_arguments(workload.algo, settings)
    if workload.is_atari:
        gym.register_envs(import_module("ale_py"))
        env = VecFrameStack(make_atari_env(workload.env_id, workload.num_envs, seed=0), 4)
        policy, arguments["policy_kwargs"] = "CnnPolicy", {}  # its encoder has the 512 units
    else:
        wrapper = OfferingMasks if settings.get("action_mask") else None
        make = partial(gym.make, workload.env_id)
        env = make_vec_env(make, workload.num_envs, seed=0, wrapper_class=wrapper)
        policy = "MultiInputPolicy" if settings.get("her") else "MlpPolicy"
    name = {"crossq": "CrossQ", "droq": "SAC"}.get(workload.algo, workload.algo.upper())
    if library != "sbx" and name in ("TQC", "CrossQ"):
        library = "sb3_contrib"
    if workload.algo == "droq" and library == "sbx":
        arguments["policy_kwargs"] |= {"dropout_rate": 0.01, "layer_norm": True}
    elif workload.algo == "droq":  # it has no DroQ: its SAC, with as many gradient steps
        del arguments["policy_delay"]
    if settings.get("action_mask"):
        library, name = "sb3_contrib", "MaskablePPO"
    if settings.get("recurrent"):
        library, name, policy = "sb3_contrib", "RecurrentPPO", "MlpLstmPolicy"
    model = getattr(import_module(library), name)(policy, env, seed=0, device="cpu", **arguments)
    model.learn(workload.total_timesteps, callback=Paced())


if __name__ == "__main__":
    name, side, output_dir, settings = sys.argv[1:]
    torch.set_num_threads(1)
    os.chdir(output_dir)  # MuJoCo leaves a log in the current folder
    if side in ("eager", "native"):
        run_ours(WORKLOADS[name], side == "native", output_dir)
    else:
        run_baseline(WORKLOADS[name], side, json.loads(settings))
