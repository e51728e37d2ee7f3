name: td3
exploration_noise: 0.1
