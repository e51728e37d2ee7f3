name: ppo_lagrangian
