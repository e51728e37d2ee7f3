# @package _global_
total_timesteps: 25_000
algo:
  hidden_sizes: [64, 64]
  batch_size: 128
  learning_rate: 2e-3
  learning_rate_schedule: linear
  tau: 0.02
