# @package _global_
defaults: [tqc_halfcheetah]
