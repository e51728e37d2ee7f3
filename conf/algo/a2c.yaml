name: a2c
