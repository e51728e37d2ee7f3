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
  minibatch_size: 32
  update_epochs: 5
  gamma: 0.999
  gae_lambda: 0.99
  learning_rate: 9.81e-5
  ent_coef: 0.0023
  vf_coef: 0.836
  max_grad_norm: 0.7
