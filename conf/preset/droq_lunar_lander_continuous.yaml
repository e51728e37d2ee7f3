# @package _global_
defaults: [sac_lunar_lander_continuous, _self_]
total_timesteps: 100_000
algo:
  gradient_steps: 4
  policy_delay: 4
