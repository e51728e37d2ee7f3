# @package _global_
defaults: [ppo_lunar_lander]
