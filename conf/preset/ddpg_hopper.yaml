# @package _global_
defaults: [td3_halfcheetah]
