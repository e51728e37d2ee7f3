# @package _global_
# The RL Baselines3 Zoo's settings.
total_timesteps: 1_000_000
num_envs: 16
algo:
  num_steps: 1024
  update_epochs: 4
  gamma: 0.999
  gae_lambda: 0.98
  ent_coef: 0.01
