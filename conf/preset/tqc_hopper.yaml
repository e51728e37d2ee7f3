# @package _global_
defaults: [tqc_halfcheetah, _self_]
algo:
  dropped_quantiles: 5
