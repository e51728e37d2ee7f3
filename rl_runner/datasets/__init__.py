"""Recorded steps, from files and arrays to a `Dataset`. The one door is `reading.py`."""
