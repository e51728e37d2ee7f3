# @package _global_
# Machado et al. (2018), "Revisiting the Arcade Learning Environment".
env:
  repeat_action_probability: 0.25
  full_action_space: true
  max_num_frames_per_episode: 18000
  wrappers:
    atari: {frame_skip: 5, noop_max: 0, fire_on_reset: false}
  training:
    wrappers:
      atari: {clip_reward: true, terminal_on_life_loss: false}
  evaluation:
    wrappers:
      atari: {clip_reward: false, terminal_on_life_loss: false}
