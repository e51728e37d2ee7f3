# @package _global_
defaults: [sac_lunar_lander_continuous, _self_]
total_timesteps: 100_000
algo:
  gradient_steps: 4  # for every 4 env steps, so four times as many as SAC's preset has
  policy_delay: 4
