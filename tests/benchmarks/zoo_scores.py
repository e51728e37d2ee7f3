"""What Stable-Baselines3's A2C scores on today's LunarLander, with the Zoo's settings.

python -m tests.benchmarks.zoo_scores SEED [SEED ...]
"""

import sys

import torch
from stable_baselines3 import A2C
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

ENV = "LunarLander-v3"
SETTINGS = {"gamma": 0.995, "ent_coef": 1e-5, "learning_rate": lambda left: 8.3e-4 * left}


def score(seed, steps=200_000):
    model = A2C("MlpPolicy", make_vec_env(ENV, 8, seed), seed=seed, **SETTINGS).learn(steps)
    return evaluate_policy(model, make_vec_env(ENV, 10, seed + 10_000), n_eval_episodes=50)[0]


if __name__ == "__main__":
    torch.set_num_threads(1)
    for seed in map(int, sys.argv[1:]):
        print(f"seed {seed}: {score(seed):.1f}", flush=True)
