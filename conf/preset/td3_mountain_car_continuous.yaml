# @package _global_
# Only noise that keeps its direction finds the goal.
total_timesteps: 30_000
num_envs: 4
algo:
  hidden_sizes: [64, 64]
  batch_size: 128
  learning_rate: 1e-3
  learning_rate_schedule: linear
  normalize_observations: true
  train_frequency: 2
  tau: 0.02
  learning_starts: 0
  n_step: 5
  noise_type: ou
  ou_dt: 0.2
  exploration_noise: 0.5
