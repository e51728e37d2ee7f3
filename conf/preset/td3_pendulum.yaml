# @package _global_
total_timesteps: 10_000
algo:
  hidden_sizes: [64, 64]
  batch_size: 128
  learning_rate: 3e-3
  learning_rate_schedule: linear
  tau: 0.02
  gamma: 0.98
  learning_starts: 1000
