# @package _global_
total_timesteps: 450_000
num_envs: 16
algo:
  num_steps: 256
  minibatch_size: 256
  update_epochs: 8
  gamma: 0.999
  gae_lambda: 0.98
  learning_rate: 1e-3
  learning_rate_schedule: linear
  normalize_observations: true
  normalize_rewards: true
  log_std_init: -0.5
