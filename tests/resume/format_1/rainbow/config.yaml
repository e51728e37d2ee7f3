algo:
  name: rainbow
  learning_rate: 0.01
  learning_rate_schedule: linear
  gamma: 0.99
  hidden_sizes:
  - 8
  activation: relu
  max_grad_norm: 10.0
  normalize_observations: true
  batch_size: 8
  buffer_capacity: 36
  learning_starts: 12
  train_frequency: 5
  gradient_steps: 1
  tau: 1.0
  loss: cross_entropy
  n_step: 3
  target_update_interval: 14
  double: true
  dueling: true
  prioritized: true
  priority_exponent: 0.5
  importance_exponent: 0.3
  sigma_init: 0.5
  n_atoms: 51
  v_min: -10.0
  v_max: 10.0
env:
  id: tests.resume.envs:Walk
  continuous: false
  evaluation:
    role: evaluation
seed: 0
total_timesteps: 96
num_envs: 2
env_workers: 0
eval_interval: 30
eval_episodes: 2
eval_deterministic: true
eval_epsilon: 0.0
eval_max_steps: 10
log_interval: 18
log_info: []
checkpoint_interval: 0
device: cpu
threads: 1
compile: false
