# @package _global_
# The RL Baselines3 Zoo's settings.
total_timesteps: 1_000_000
algo:
  normalize_observations: true
  normalize_rewards: true
  hidden_sizes: [256, 256]
  activation: relu
  log_std_init: -2
  orthogonal_init: false
  num_steps: 512
  update_epochs: 20
  gamma: 0.98
  gae_lambda: 0.92
  learning_rate: 2.06e-5
  clip_coef: 0.1
  ent_coef: 0.0004
  vf_coef: 0.581
  max_grad_norm: 0.8
