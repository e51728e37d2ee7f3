# @package _global_
# With torch's RMSprop many seeds never learn to swing up, and with less noise some forget how.
total_timesteps: 409_600
num_envs: 16
algo:
  num_steps: 8
  activation: relu
  rmsprop: tensorflow
  gamma: 0.95
  gae_lambda: 0.8
  learning_rate: 4.2e-3
  learning_rate_schedule: linear
  normalize_observations: true
  normalize_rewards: true
  log_std_init: 0.9
