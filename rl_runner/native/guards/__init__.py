"""Noticing when what a kernel read from Python has changed."""
