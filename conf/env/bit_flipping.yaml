id: rl_runner.envs.small_tasks:BitFlipping
bits: 15
