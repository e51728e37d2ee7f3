# @package _global_
total_timesteps: 200_000
num_envs: 8
algo:
  gamma: 0.995
  learning_rate: 8e-4
  learning_rate_schedule: linear
  normalize_observations: true
  normalize_rewards: true
