"""What Stable-Baselines3 scores on today's envs, with the settings of the RL Baselines3 Zoo.

python -m tests.benchmarks.zoo_scores CASE SEED [SEED ...]
"""

import argparse

import torch
from stable_baselines3 import A2C
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy


def a2c_lunar_lander(seed):
    env = make_vec_env("LunarLander-v3", 8, seed)
    settings = {"gamma": 0.995, "ent_coef": 1e-5, "learning_rate": lambda left: 8.3e-4 * left}
    return A2C("MlpPolicy", env, seed=seed, **settings).learn(200_000)


def score(model, seed):
    env = make_vec_env(model.env.get_attr("spec")[0].id, 10, seed + 10_000)
    return evaluate_policy(model, env, n_eval_episodes=50)[0]


def main():
    cases = {each.__name__: each for each in (a2c_lunar_lander,)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=cases)
    parser.add_argument("seeds", nargs="+", type=int)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    for seed in arguments.seeds:
        print(f"seed {seed}: {score(cases[arguments.case](seed), seed):.1f}", flush=True)


if __name__ == "__main__":
    main()
