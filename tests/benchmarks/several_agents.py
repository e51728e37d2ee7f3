"""The presets for several agents. `python -m tests.benchmarks.several_agents [ROW ...]`

The row `sb3` is Stable-Baselines3 on simple_spread through SuperSuit, which must be installed.
"""

import json
import logging
import sys
import tempfile
import time
from statistics import fmean, median

from rl_runner import load_config, train
from tests.benchmarks.first_runs.scoring import evaluation_seeds

SEEDS, TEAM_EPISODES, GAMES = (1, 2, 3), 300, 1000
PERFECT = "tests.envs.tiny_agents:PerfectTicTacToe"
ROWS = {
    "simple_spread": ("eval_return_mean", f"eval_episodes={TEAM_EPISODES}"),
    "tictactoe": ("eval_loss_rate", f"eval_episodes={GAMES}", f"opponents=[{PERFECT}]"),
    "connect_four": ("eval_win_rate", f"eval_episodes={GAMES}"),
}


def ours(name, seed):
    metric, *keys = ROWS[name]
    keys += ["eval_interval=0", "eval_random=false", "threads=1", f"seed={seed}"]
    with tempfile.TemporaryDirectory() as folder:
        result = train(load_config("algo=ppo", f"env={name}", f"output_dir={folder}", *keys))
        shares = json.loads((result.run_dir / "run.json").read_text())["time_shares"]
    return result.metrics[metric], shares["env"] / (1 - shares["evaluation"])


def stable_baselines(seed):
    """PPO with its defaults, on 8 copies. A step is that of one agent here too."""
    import supersuit
    import torch
    from mpe2.simple_spread_v4 import parallel_env
    from stable_baselines3 import PPO
    from stable_baselines3.common.utils import set_random_seed

    torch.set_num_threads(1)
    set_random_seed(seed)  # SuperSuit's envs take no seed
    rows = supersuit.pettingzoo_env_to_vec_env_v1(parallel_env())
    model = PPO("MlpPolicy", supersuit.concat_vec_envs_v1(rows, 8, 0, "stable_baselines3"))
    model.learn(load_config("algo=ppo", "env=simple_spread").total_timesteps)

    def play(env, episode_seed):
        (seen, _), total = env.reset(seed=episode_seed), 0.0
        while env.agents:
            actions, _ = model.predict([seen[agent] for agent in env.agents], deterministic=True)
            seen, rewards, *_ = env.step(dict(zip(env.agents, actions, strict=True)))
            total += sum(rewards.values())
        return total

    env = parallel_env()
    return fmean(play(env, each) for each in evaluation_seeds(seed, TEAM_EPISODES)), float("nan")


def main(names):
    logging.disable(logging.WARNING)
    for name in names or [*ROWS, "sb3"]:
        scores = []
        for seed in SEEDS:
            started = time.process_time()
            score, share = stable_baselines(seed) if name == "sb3" else ours(name, seed)
            seconds, scores = time.process_time() - started, [*scores, score]
            print(
                f"{name}, seed {seed}: {score:.4g} in {seconds:.0f} s, env {share:.0%}", flush=True
            )
        print(f"{name}: median {median(scores):.4g}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
