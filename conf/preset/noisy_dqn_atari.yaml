# @package _global_
# The RL Baselines3 Zoo's settings for DQN.
total_timesteps: 10_000_000
algo:
  hidden_sizes: [512]
  activation: relu
  learning_rate: 1e-4
  batch_size: 32
  buffer_capacity: 100_000
  learning_starts: 100_000
  train_frequency: 4
  target_update_interval: 1000
