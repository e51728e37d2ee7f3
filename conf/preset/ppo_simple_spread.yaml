# @package _global_
total_timesteps: 900_000
num_envs: 16
eval_episodes: 32
algo:
  central_critic: true
  num_steps: 50
  minibatch_size: 400
  update_epochs: 8
  gamma: 0.9
  ent_coef: 0.01
  learning_rate: 2e-3
  learning_rate_schedule: linear
  normalize_observations: true
  normalize_rewards: true
  robust_scaling: true
