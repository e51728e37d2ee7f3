# @package _global_
mode: resume
