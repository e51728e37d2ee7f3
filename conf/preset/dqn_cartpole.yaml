# @package _global_
total_timesteps: 50_000
num_envs: 4
algo:
  learning_rate: 2e-3
  learning_rate_schedule: linear
  batch_size: 128
  buffer_capacity: 10_000
  loss: mse
  normalize_observations: true
  target_update_interval: 200
  epsilon_end: 0.02
