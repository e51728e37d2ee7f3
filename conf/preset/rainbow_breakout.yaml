# @package _global_
defaults: [rainbow_atari]
