# @package _global_
total_timesteps: 30_000
num_envs: 4
algo:
  her: future
  hidden_sizes: [128]
  learning_rate: 2e-3
  batch_size: 128
  gamma: 0.9
  loss: mse
  train_frequency: 2
  target_update_interval: 200
  learning_starts: 200
