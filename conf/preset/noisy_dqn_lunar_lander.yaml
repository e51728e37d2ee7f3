# @package _global_
total_timesteps: 100_000
num_envs: 8
algo:
  hidden_sizes: [128, 128]
  activation: silu
  learning_rate: 2e-3
  learning_rate_schedule: linear
  normalize_observations: true
  batch_size: 128
  target_update_interval: 200
  loss: mse
  n_step: 3
  double: true
  dueling: true
