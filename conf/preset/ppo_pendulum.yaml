# @package _global_
total_timesteps: 98_304
num_envs: 8
algo:
  num_steps: 256
  minibatch_size: 128
  update_epochs: 15
  gamma: 0.95
  gae_lambda: 0.9
  learning_rate: 2e-3
  learning_rate_schedule: linear
  normalize_observations: true
  normalize_rewards: true
