# @package _global_
# It is meant for few env steps.
total_timesteps: 100_000
algo:
  learning_starts: 5000
