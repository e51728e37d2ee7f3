# @package _global_
# The RL Baselines3 Zoo's settings.
total_timesteps: 500_000
algo:
  hidden_sizes: [400, 300]
  learning_rate: 7.3e-4
  learning_rate_schedule: linear
  learning_starts: 10_000
  tau: 0.01
  alpha: auto
