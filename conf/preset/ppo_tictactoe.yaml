# @package _global_
total_timesteps: 300_000
num_envs: 32
eval_episodes: 100
algo:
  action_mask: true
  hidden_sizes: [128, 128]
  activation: relu
  num_steps: 32
  minibatch_size: 256
  update_epochs: 4
  ent_coef: 0.2
  learning_rate: 2e-3
  learning_rate_schedule: linear
  normalize_observations: true
  normalize_rewards: true
  robust_scaling: true
