# @package _global_
# The paper's settings, with sb3-contrib's narrower critics.
total_timesteps: 1_000_000
algo:
  learning_starts: 5000
