# @package _global_
# For the least CPU time to a winning score. Standardised pixels make the ball stand out.
total_timesteps: 400_000
num_envs: 16
eval_interval: 50_000
eval_episodes: 3
env:
  wrappers:
    atari: {screen_size: 44}
algo:
  hidden_sizes: [256]
  activation: relu
  normalize_pixels: true
  num_steps: 64
  minibatch_size: 128
  update_epochs: 3
  gamma: 0.98
  gae_lambda: 0.9
  learning_rate: 7e-4
  learning_rate_schedule: linear
  ent_coef: 0.01
