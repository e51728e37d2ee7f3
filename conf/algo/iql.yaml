# @package _global_
algo:
  name: iql
total_timesteps: 0
