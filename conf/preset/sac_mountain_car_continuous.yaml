# @package _global_
total_timesteps: 30_000
num_envs: 4
algo:
  hidden_sizes: [64, 64]
  batch_size: 128
  learning_rate: 1e-3
  learning_rate_schedule: linear
  normalize_observations: true
  train_frequency: 2
  tau: 0.02
  learning_starts: 10_000
  n_step: 5
  alpha: auto
# Noise that is new at every step, as SAC's is, all but never finds the goal. So training
# holds each action for about 10 steps. Evaluation has the plain env.
env:
  training:
    wrappers:
      custom:
        - class: gymnasium.wrappers:StickyAction
          kwargs: {repeat_action_probability: 0.9}
