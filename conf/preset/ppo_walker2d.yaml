# @package _global_
# PPO's defaults, with normalisation.
total_timesteps: 1_000_000
algo:
  normalize_observations: true
  normalize_rewards: true
  learning_rate_schedule: linear
