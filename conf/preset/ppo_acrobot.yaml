# @package _global_
total_timesteps: 400_000
num_envs: 16
algo:
  num_steps: 128
  minibatch_size: 256
  update_epochs: 8
  gae_lambda: 0.94
  learning_rate: 1e-3
  learning_rate_schedule: linear
  normalize_observations: true
  normalize_rewards: true
