# @package _global_
defaults: [sac_lunar_lander_continuous, _self_]
algo:
  critic_hidden_sizes: [64, 64]
  tau: 0.005  # the default, since it has no targets
