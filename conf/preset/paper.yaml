# @package _global_
# The algorithm's published settings. Under any preset, an unset key has the paper's value.
