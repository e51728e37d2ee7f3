# @package _global_
# The RL Baselines3 Zoo's settings.
total_timesteps: 1_000_000
algo:
  normalize_observations: true
  normalize_rewards: true
