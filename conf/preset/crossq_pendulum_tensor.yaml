# @package _global_
defaults: [crossq_pendulum]
