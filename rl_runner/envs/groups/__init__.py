"""Envs of each kind as one group that steps in arrays."""
