# @package _global_
mode: train
