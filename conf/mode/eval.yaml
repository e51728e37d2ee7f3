# @package _global_
mode: eval
