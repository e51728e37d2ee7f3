# @package _global_
# The RL Baselines3 Zoo's settings.
total_timesteps: 100_000
algo:
  hidden_sizes: [256, 256]
  learning_rate: 6.3e-4
  batch_size: 128
  buffer_capacity: 50_000
  learning_starts: 0
  target_update_interval: 250
  gradient_steps: 4
  epsilon_end: 0.1
  exploration_fraction: 0.12
