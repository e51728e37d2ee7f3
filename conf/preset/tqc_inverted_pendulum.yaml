# @package _global_
defaults: [sac_inverted_pendulum]
