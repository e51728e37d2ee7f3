"""What looks wrong with a finished run: its evidence, the rules, and what they advise."""
