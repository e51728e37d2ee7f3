"""Saving an env, and bringing a new one to the same place."""
