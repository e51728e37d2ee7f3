# @package _global_
mode: tune
