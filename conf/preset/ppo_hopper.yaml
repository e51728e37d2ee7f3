# @package _global_
# With the RL Baselines3 Zoo's settings, two runs here on v5 learned only to stand still.
defaults: [ppo_walker2d]
