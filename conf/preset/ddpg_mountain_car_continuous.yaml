# @package _global_
defaults: [td3_mountain_car_continuous]
