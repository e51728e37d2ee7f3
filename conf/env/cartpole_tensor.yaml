id: rl_runner.envs.classic_tensors:CartPole
evaluation:
  id: CartPole-v1
