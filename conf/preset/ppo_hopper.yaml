# @package _global_
# With the RL Baselines3 Zoo's settings, the hopper learns only to stand still.
defaults: [ppo_walker2d]
