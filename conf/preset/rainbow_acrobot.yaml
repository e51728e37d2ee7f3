# @package _global_
# More weight noise jitters too much to swing up.
total_timesteps: 100_000
num_envs: 8
algo:
  activation: silu
  learning_rate: 2e-3
  learning_rate_schedule: linear
  normalize_observations: true
  batch_size: 128
  buffer_capacity: 50_000
  gamma: 0.98
  target_update_interval: 200
  n_step: 3
  n_atoms: 25
  v_min: -50
  v_max: 0
  sigma_init: 0.02
