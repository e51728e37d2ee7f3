# @package _global_
total_timesteps: 100_000
num_envs: 8
algo:
  activation: silu
  learning_rate: 2e-3
  learning_rate_schedule: linear
  normalize_observations: true
  batch_size: 128
  target_update_interval: 200
  n_step: 5
  n_atoms: 101
  v_min: -150
  v_max: 150
