# @package _global_
algo:
  name: bc
total_timesteps: 0
