# @package _global_
total_timesteps: 150_000
num_envs: 4
algo:
  hidden_sizes: [64, 64]
  batch_size: 128
  learning_rate: 1e-3
  learning_rate_schedule: linear
  normalize_observations: true
  gamma: 0.998
  train_frequency: 2
  tau: 0.02
  learning_starts: 5000
  n_step: 16
  exploration_noise: 0.3
