# @package _global_
# No preset: only the defaults and the group files apply.
