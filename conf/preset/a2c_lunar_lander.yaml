# @package _global_
total_timesteps: 200_000
num_envs: 8
algo:
  num_steps: 32
  activation: silu
  gamma: 0.999
  gae_lambda: 0.98
  ent_coef: 0.01
  learning_rate: 6e-3
  learning_rate_schedule: linear
  normalize_observations: true
  normalize_rewards: true
