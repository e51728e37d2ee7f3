# @package _global_
total_timesteps: 1_000_000
num_envs: 32
eval_episodes: 100
algo:
  action_mask: true
  encoder: cnn
  hidden_sizes: [128, 128]
  activation: relu
  num_steps: 32
  minibatch_size: 256
  update_epochs: 4
  gamma: 0.95
  ent_coef: 0.05
  learning_rate: 1e-3
  learning_rate_schedule: linear
  normalize_observations: true
  normalize_rewards: true
  robust_scaling: true
