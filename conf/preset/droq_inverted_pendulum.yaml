# @package _global_
defaults: [sac_inverted_pendulum, _self_]
total_timesteps: 28_000
algo:
  learning_starts: 3000
  gradient_steps: 2  # for every 2 env steps, so twice as many as SAC's preset has
  policy_delay: 2
