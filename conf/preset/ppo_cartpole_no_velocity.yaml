# @package _global_
total_timesteps: 100_000
num_envs: 8
algo:
  recurrent: lstm
  hidden_sizes: [64]
  activation: relu
  orthogonal_init: false
  normalize_observations: true
  normalize_rewards: true
  num_steps: 32
  minibatch_size: 256
  update_epochs: 20
  gamma: 0.98
  gae_lambda: 0.8
  learning_rate: 1e-3
  learning_rate_schedule: linear
  clip_coef_schedule: linear
