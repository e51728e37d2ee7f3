# @package _global_
total_timesteps: 160_000
num_envs: 8
algo:
  action_mask: true
  hidden_sizes: [64]
  learning_rate: 3e-3
  learning_rate_schedule: linear
  gamma: 0.95
  loss: mse
  target_update_interval: 250
  exploration_fraction: 0.4
  epsilon_end: 0.1
