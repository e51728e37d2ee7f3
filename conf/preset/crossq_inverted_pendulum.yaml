# @package _global_
defaults: [crossq_pendulum, _self_]
total_timesteps: 20_000
algo:
  gamma: 0.99
