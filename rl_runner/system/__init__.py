"""Imports, processes, signals and the machine. Nothing here imports torch."""
