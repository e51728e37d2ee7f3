# @package _global_
defaults: [sac_inverted_pendulum, _self_]
total_timesteps: 15_000
algo:
  gradient_steps: 4  # for every 2 env steps
  policy_delay: 4
  tau: 0.01
