algo:
  name: a2c
  learning_rate: 0.01
  learning_rate_schedule: linear
  gamma: 0.99
  hidden_sizes:
  - 8
  activation: tanh
  max_grad_norm: 0.5
  normalize_observations: true
  normalize_pixels: false
  encoder: auto
  layer_norm: false
  weight_decay: 0.0
  num_steps: 6
  gae_lambda: 1.0
  ent_coef: 0.0
  vf_coef: 0.5
  normalize_rewards: true
  log_std_init: 0.0
  orthogonal_init: true
  action_mask: false
  recurrent: null
  recurrent_size: 64
  rmsprop: torch
env:
  id: tests.resume.features:Wearing
  continuous: false
  evaluation:
    role: evaluation
seed: 0
total_timesteps: 96
num_envs: 2
env_workers: 0
vectorized: false
eval_interval: 30
eval_episodes: 2
eval_deterministic: true
eval_epsilon: 0.0
eval_max_steps: 10
stop_at:
  eval_return_mean: 1.0
best_by: -eval_info_wear_mean
success_key: is_success
log_interval: 18
log_info:
- wear
checkpoint_interval: 0
device: cpu
threads: 1
compile: false
init_from: null
callbacks:
- class: tests.resume.features:CountEvaluations
logger: null
label: watched
