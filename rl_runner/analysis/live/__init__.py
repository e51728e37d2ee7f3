"""Folders as they are at this moment. It only reads, takes no lock, and reads nothing twice."""
