name: noisy_dqn
