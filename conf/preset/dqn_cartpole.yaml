# @package _global_
total_timesteps: 50_000
num_envs: 8
algo:
  activation: silu
  learning_rate: 1e-3
  learning_rate_schedule: linear
  normalize_observations: true
  batch_size: 128
  buffer_capacity: 50_000
  gamma: 0.997
  train_frequency: 2
  target_update_interval: 100
  loss: mse
  n_step: 20
  double: true
  dueling: true
  epsilon_end: 0.1
  exploration_fraction: 0.2
