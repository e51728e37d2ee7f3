algo:
  name: dqn
  learning_rate: 0.0001
  learning_rate_schedule: linear
  gamma: 0.99
  hidden_sizes: []
  activation: relu
  max_grad_norm: 10.0
  normalize_observations: false
  normalize_pixels: true
  encoder: auto
  layer_norm: false
  weight_decay: 0.0
  batch_size: 8
  buffer_capacity: 16
  learning_starts: 12
  train_frequency: 5
  gradient_steps: 1
  tau: 1.0
  loss: huber
  n_step: 1
  her: null
  her_goals: 4
  target_update_interval: 14
  action_mask: false
  double: false
  dueling: false
  prioritized: false
  priority_exponent: 0.6
  importance_exponent: 0.3
  epsilon_start: 1.0
  epsilon_end: 0.05
  exploration_fraction: 0.9
env:
  id: tests.resume.envs:Screen
  wrappers:
    custom:
    - class: gymnasium.wrappers:FrameStackObservation
      kwargs:
        stack_size: 2
seed: 0
total_timesteps: 96
num_envs: 2
env_workers: 0
vectorized: false
eval_interval: 0
eval_episodes: 2
eval_deterministic: true
eval_epsilon: 0.0
eval_max_steps: 10
stop_at: {}
best_by: eval_return_mean
success_key: is_success
log_interval: 18
log_info: []
checkpoint_interval: 0
device: cpu
threads: 1
compile: false
init_from: null
callbacks: []
logger: null
label: null
