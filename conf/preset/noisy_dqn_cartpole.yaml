# @package _global_
# A long horizon shows the cart's slow drift off the track.
total_timesteps: 50_000
num_envs: 8
algo:
  activation: silu
  learning_rate: 1e-3
  learning_rate_schedule: linear
  normalize_observations: true
  batch_size: 128
  gamma: 0.997
  train_frequency: 2
  target_update_interval: 100
  loss: mse
  n_step: 20
  double: true
  dueling: true
