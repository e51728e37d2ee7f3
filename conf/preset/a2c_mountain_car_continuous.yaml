# @package _global_
total_timesteps: 100_000
num_envs: 8
algo:
  num_steps: 16
  learning_rate_schedule: linear
  normalize_observations: true
  normalize_rewards: true
