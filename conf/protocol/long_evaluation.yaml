# @package _global_
env:
  evaluation:
    max_episode_steps: 2000
