# @package _global_
# The RL Baselines3 Zoo's settings.
total_timesteps: 200_000
num_envs: 8
algo:
  gamma: 0.995
  learning_rate: 8.3e-4
  learning_rate_schedule: linear
  ent_coef: 1e-5
