# @package _global_
mode: export
