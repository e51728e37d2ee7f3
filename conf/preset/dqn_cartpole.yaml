# @package _global_
# Large batches and a smooth activation keep the last policy from drifting off the track.
total_timesteps: 120_000
num_envs: 8
algo:
  activation: silu
  learning_rate: 2e-3
  learning_rate_schedule: linear
  batch_size: 256
  buffer_capacity: 30_000
  train_frequency: 8
  loss: mse
  normalize_observations: true
  target_update_interval: 400
  epsilon_end: 0.01
  exploration_fraction: 0.05
