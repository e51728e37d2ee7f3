# @package _global_
total_timesteps: 8000
algo:
  hidden_sizes: [64, 64]
  critic_hidden_sizes: [128, 128]
  batch_size: 128
  learning_rate: 2e-3
  learning_rate_schedule: linear
  gamma: 0.98
