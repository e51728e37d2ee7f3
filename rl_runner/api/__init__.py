"""The Python API: `agent.py` has the managed agent, and `named.py` its classes and functions."""
