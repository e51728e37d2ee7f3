"""Hydra's composition, sweeps and launchers."""
