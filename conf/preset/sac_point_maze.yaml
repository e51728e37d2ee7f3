# @package _global_
# With a shorter random start and slower targets, some seeds miss the farthest goals.
total_timesteps: 90_000
num_envs: 8
success_key: success
algo:
  her: future
  hidden_sizes: [64, 64, 64]
  batch_size: 128
  learning_rate: 2e-3
  learning_rate_schedule: linear
  tau: 0.05
  alpha: 0.05
  train_frequency: 2
  learning_starts: 20_000
