# @package _global_
# A long horizon makes landing pay more than hovering.
total_timesteps: 300_000
num_envs: 4
algo:
  hidden_sizes: [64, 64]
  activation: silu
  normalize_observations: true
  batch_size: 128
  learning_rate: 2e-3
  learning_rate_schedule: linear
  gamma: 0.999
  train_frequency: 4
  tau: 0.02
  learning_starts: 5000
  n_step: 8
  exploration_noise: 0.2
