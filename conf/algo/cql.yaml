# @package _global_
algo:
  name: cql
total_timesteps: 0
