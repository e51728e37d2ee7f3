# @package _global_
defaults: [sac_lunar_lander_continuous]
