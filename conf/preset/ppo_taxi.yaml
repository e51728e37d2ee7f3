# @package _global_
total_timesteps: 500_000
num_envs: 16
algo:
  action_mask: true
  num_steps: 64
  minibatch_size: 256
  update_epochs: 4
  gamma: 0.95
  ent_coef: 0.03
  normalize_rewards: true
  learning_rate: 3e-3
  learning_rate_schedule: linear
