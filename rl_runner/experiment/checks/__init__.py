"""What is tried before a run: its envs, its settings and the user's code."""
