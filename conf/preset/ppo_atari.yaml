# @package _global_
# The RL Baselines3 Zoo's settings.
total_timesteps: 10_000_000
num_envs: 8
algo:
  hidden_sizes: [512]
  activation: relu
  num_steps: 128
  minibatch_size: 256
  update_epochs: 4
  learning_rate: 2.5e-4
  learning_rate_schedule: linear
  clip_coef: 0.1
  clip_coef_schedule: linear
  ent_coef: 0.01
