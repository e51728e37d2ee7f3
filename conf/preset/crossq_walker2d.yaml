# @package _global_
defaults: [crossq_halfcheetah]
