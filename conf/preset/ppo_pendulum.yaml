# @package _global_
total_timesteps: 98_304
num_envs: 16
algo:
  num_steps: 128
  activation: silu
  minibatch_size: 128
  update_epochs: 15
  gamma: 0.97
  gae_lambda: 0.9
  ent_coef: 0.01
  learning_rate: 2e-3
  learning_rate_schedule: linear
  normalize_observations: true
  normalize_rewards: true
