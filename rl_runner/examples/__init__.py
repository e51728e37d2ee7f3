"""One short reference script for each algorithm."""
