# @package _global_
algo:
  name: td3_bc
total_timesteps: 0
