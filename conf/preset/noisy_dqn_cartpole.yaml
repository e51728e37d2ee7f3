# @package _global_
total_timesteps: 50000
algo:
  hidden_sizes: [256, 256]
  learning_rate: 2.3e-3
  learning_rate_schedule: linear
  target_update_interval: 10
  train_frequency: 256
  gradient_steps: 128
