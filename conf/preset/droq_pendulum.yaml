# @package _global_
defaults: [sac_pendulum, _self_]
total_timesteps: 5000
algo:
  gradient_steps: 4
  policy_delay: 2
