name: ppo_rnd
