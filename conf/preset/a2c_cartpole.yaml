# @package _global_
total_timesteps: 120_000
num_envs: 8
algo:
  learning_rate: 1e-3
  learning_rate_schedule: linear
  normalize_observations: true
  normalize_rewards: true
