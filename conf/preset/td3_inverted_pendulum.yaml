# @package _global_
# Without much exploration, it settles for a pole that stands while the cart runs off the rail.
total_timesteps: 24_000
algo:
  hidden_sizes: [64, 64]
  activation: silu
  layer_norm: true
  normalize_observations: true
  batch_size: 128
  learning_starts: 3000
  train_frequency: 2
  policy_delay: 1
  learning_rate: 3e-3
  learning_rate_schedule: linear
  tau: 0.03
  n_step: 2
  exploration_noise: 0.3
  target_policy_noise: 0.05
