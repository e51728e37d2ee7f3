id: CartPole-v1
