"""A file for each mode."""
