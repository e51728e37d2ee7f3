id: rl_runner.envs.classic_tensors:Pendulum
evaluation:
  id: Pendulum-v1
