"""Compiling kernels, running them, and comparing them with eager torch."""
