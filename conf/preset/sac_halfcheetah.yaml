# @package _global_
# The RL Baselines3 Zoo's settings.
total_timesteps: 1_000_000
algo:
  alpha: auto
  learning_starts: 10_000
