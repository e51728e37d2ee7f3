# @package _global_
mode: list
