# @package _global_
defaults: [noisy_dqn_cartpole]
