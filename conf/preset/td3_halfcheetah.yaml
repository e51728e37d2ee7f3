# @package _global_
# The RL Baselines3 Zoo's settings.
total_timesteps: 1_000_000
algo:
  hidden_sizes: [400, 300]
  learning_rate: 1e-3
  learning_starts: 10_000
