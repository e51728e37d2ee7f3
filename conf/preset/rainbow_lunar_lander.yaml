# @package _global_
total_timesteps: 100_000
num_envs: 8
algo:
  activation: silu
  learning_rate: 3e-3
  learning_rate_schedule: linear
  normalize_observations: true
  batch_size: 128
  gamma: 0.995
  target_update_interval: 200
  n_step: 8
  n_atoms: 25
  v_min: -200
  v_max: 200
  sigma_init: 0.1
