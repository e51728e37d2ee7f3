# @package _global_
total_timesteps: 100_000
num_envs: 8
algo:
  hidden_sizes: [128, 128]
  activation: silu
  learning_rate: 1e-3
  learning_rate_schedule: linear
  normalize_observations: true
  batch_size: 128
  train_frequency: 2
  target_update_interval: 100
  layer_norm: true
  gamma: 0.995
  sigma_init: 0.6
  n_step: 3
  double: true
  dueling: true
