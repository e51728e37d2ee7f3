# @package _global_
mode: report
