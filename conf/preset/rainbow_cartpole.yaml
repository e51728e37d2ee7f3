# @package _global_
total_timesteps: 50_000
num_envs: 8
algo:
  activation: silu
  learning_rate: 2e-3
  learning_rate_schedule: linear
  normalize_observations: true
  batch_size: 128
  train_frequency: 8
  target_update_interval: 200
  n_atoms: 25
  v_min: 0
  v_max: 100
