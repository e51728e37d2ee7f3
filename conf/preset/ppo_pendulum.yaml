# @package _global_
total_timesteps: 98_304
num_envs: 16
algo:
  num_steps: 64
  activation: relu
  minibatch_size: 128
  gamma: 0.975
  gae_lambda: 0.9
  ent_coef: 0.01
  learning_rate: 1.2e-3
  learning_rate_schedule: linear
  normalize_observations: true
  normalize_rewards: true
  log_std_init: 0.4
