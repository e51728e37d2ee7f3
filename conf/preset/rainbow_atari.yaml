# @package _global_
# The paper's settings, as in DeepMind's DQN Zoo, on a fifth of its steps.
total_timesteps: 10_000_000
algo:
  hidden_sizes: [512]
  learning_rate: 6.25e-5
  batch_size: 32
  buffer_capacity: 1_000_000
  learning_starts: 20_000
  target_update_interval: 8000
  sigma_init: 0.1
