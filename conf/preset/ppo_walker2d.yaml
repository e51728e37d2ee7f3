# @package _global_
# PPO's defaults, with normalisation, a falling rate and less noise at the start.
total_timesteps: 1_000_000
num_envs: 8
algo:
  normalize_observations: true
  normalize_rewards: true
  num_steps: 256
  log_std_init: -0.7
  learning_rate_schedule: linear
