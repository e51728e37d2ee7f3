# @package _global_
# The RL Baselines3 Zoo's settings.
total_timesteps: 10_000_000
num_envs: 16
algo:
  hidden_sizes: [512]
  activation: relu
  ent_coef: 0.01
  vf_coef: 0.25
  rmsprop: tensorflow
