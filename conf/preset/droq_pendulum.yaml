# @package _global_
defaults: [sac_pendulum, _self_]
total_timesteps: 3000
algo:
  gradient_steps: 10
  policy_delay: 5
  learning_starts: 500
