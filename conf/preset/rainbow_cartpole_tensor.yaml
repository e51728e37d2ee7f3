# @package _global_
defaults: [rainbow_cartpole]
