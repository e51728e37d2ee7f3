# @package _global_
total_timesteps: 300_000
num_envs: 16
algo:
  num_steps: 16
  gae_lambda: 0.98
  learning_rate: 3e-3
  learning_rate_schedule: linear
  normalize_observations: true
  normalize_rewards: true
