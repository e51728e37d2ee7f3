# @package _global_
total_timesteps: 1_500_000
num_envs: 16
algo:
  num_steps: 32
  activation: silu
  gamma: 0.995
  gae_lambda: 0.95
  learning_rate: 2e-3
  learning_rate_schedule: linear
  normalize_observations: true
  normalize_rewards: true
  log_std_init: -0.5
