name: pqn
