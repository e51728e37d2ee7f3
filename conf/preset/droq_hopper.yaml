# @package _global_
defaults: [droq_halfcheetah]
