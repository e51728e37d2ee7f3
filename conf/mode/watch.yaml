# @package _global_
mode: watch
