# @package _global_
total_timesteps: 19_968
num_envs: 4
algo:
  num_steps: 128
  gamma: 0.999
  learning_rate: 1e-3
  learning_rate_schedule: linear
  normalize_observations: true
  normalize_rewards: true
