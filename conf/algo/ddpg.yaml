name: ddpg
