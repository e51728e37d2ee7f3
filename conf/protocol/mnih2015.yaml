# @package _global_
# Mnih et al. (2015), "Human-level control through deep reinforcement learning".
eval_episodes: 30
eval_epsilon: 0.05
env:
  repeat_action_probability: 0.0
  wrappers:
    atari: {frame_skip: 4, noop_max: 30, fire_on_reset: false}
  training:
    wrappers:
      atari: {clip_reward: true, terminal_on_life_loss: true}
  evaluation:
    max_num_frames_per_episode: 18000
    wrappers:
      atari: {clip_reward: false, terminal_on_life_loss: false}
