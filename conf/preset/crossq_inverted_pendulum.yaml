# @package _global_
defaults: [crossq_pendulum, _self_]
total_timesteps: 25_000
algo:
  gamma: 0.99
  activation: silu
  normalize_observations: true
  n_step: 4
  train_frequency: 2
