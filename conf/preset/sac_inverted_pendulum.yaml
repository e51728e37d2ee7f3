# @package _global_
total_timesteps: 25_000
algo:
  hidden_sizes: [64, 64]
  activation: silu
  layer_norm: true
  normalize_observations: true
  n_step: 4
  train_frequency: 2
  batch_size: 128
  learning_rate: 2e-3
  learning_rate_schedule: linear
  tau: 0.02
  alpha: auto
