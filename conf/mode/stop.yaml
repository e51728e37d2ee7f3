# @package _global_
mode: stop
