# @package _global_
total_timesteps: 50_000
algo:
  learning_rate: 2.3e-3
  learning_rate_schedule: linear
  batch_size: 128
  loss: mse
  normalize_observations: true
  target_update_interval: 200
