# @package _global_
total_timesteps: 999_424
num_envs: 16
algo:
  num_steps: 64
  activation: silu
  gamma: 0.97
  gae_lambda: 0.9
  learning_rate: 3e-3
  learning_rate_schedule: linear
  normalize_observations: true
  normalize_rewards: true
  log_std_init: 0.5
