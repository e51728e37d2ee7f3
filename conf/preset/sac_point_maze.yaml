# @package _global_
total_timesteps: 60_000
num_envs: 8
success_key: success
algo:
  her: future
  hidden_sizes: [64, 64]
  batch_size: 128
  learning_rate: 2e-3
  learning_rate_schedule: linear
  gamma: 0.98
  tau: 0.02
  alpha: auto
  train_frequency: 2
  learning_starts: 5000
