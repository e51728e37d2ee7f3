# @package _global_
defaults: [dqn_cartpole]
