# @package _global_
defaults: [td3_inverted_pendulum]
