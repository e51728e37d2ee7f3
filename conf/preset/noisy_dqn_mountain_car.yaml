# @package _global_
# More weight noise jitters too much to gather speed.
total_timesteps: 120_000
num_envs: 8
algo:
  activation: silu
  learning_rate: 1.5e-3
  learning_rate_schedule: linear
  normalize_observations: true
  batch_size: 128
  target_update_interval: 500
  loss: mse
  n_step: 8
  gamma: 0.98
  double: true
  dueling: true
  sigma_init: 0.1
