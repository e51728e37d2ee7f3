# @package _global_
defaults: [td3_pendulum]
