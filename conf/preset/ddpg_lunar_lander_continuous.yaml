# @package _global_
total_timesteps: 300_000
num_envs: 4
algo:
  hidden_sizes: [64, 64]
  activation: silu
  batch_size: 128
  learning_rate: 1e-3
  learning_rate_schedule: linear
  normalize_observations: true
  gamma: 0.995
  train_frequency: 2
  tau: 0.02
  learning_starts: 5000
  n_step: 8
  exploration_noise: 0.2
