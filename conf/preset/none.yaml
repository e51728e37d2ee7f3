# @package _global_
# No preset: what the group files leave unset follows from the env.
