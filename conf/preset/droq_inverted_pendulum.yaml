# @package _global_
defaults: [sac_inverted_pendulum, _self_]
total_timesteps: 10_000
algo:
  gradient_steps: 5
  policy_delay: 5
  tau: 0.005
