# Any game, named with env.id=ALE/NAME-v5. Without sticky actions, as most published scores are.
repeat_action_probability: 0.0
wrappers:
  atari:
    screen_size: 84
    frame_skip: 4
    noop_max: 30
    grayscale_obs: true
    frame_stack: 4
    fire_on_reset: true
training:
  wrappers:
    atari: {clip_reward: true, terminal_on_life_loss: true}
evaluation:
  wrappers:
    atari: {clip_reward: false, terminal_on_life_loss: false}
