# @package _global_
# For the least CPU time to a good score. A second critic costs more time than it saves here.
total_timesteps: 120_000
num_envs: 8
algo:
  hidden_sizes: [64, 64]
  critic_hidden_sizes: [128, 128]
  n_critics: 1
  activation: silu
  layer_norm: true
  normalize_observations: true
  batch_size: 96
  learning_starts: 10_000
  train_frequency: 2
  policy_delay: 3
  learning_rate: 5e-3
  learning_rate_schedule: linear
  tau: 0.08
  gamma: 0.975
  alpha: auto
