"""A return's distribution as probabilities on evenly spaced atoms (Bellemare et al., 2017)."""

import torch
from torch import Tensor


def expected_values(logits: Tensor, atoms: Tensor) -> Tensor:
    return (logits.softmax(dim=-1) * atoms).sum(dim=-1)


def project(points: Tensor, probabilities: Tensor, atoms: Tensor) -> Tensor:
    """Share each point's probability between its two nearest atoms, which are evenly spaced."""
    last = len(atoms) - 1
    positions = ((points - atoms[0]) / (atoms[-1] - atoms[0]) * last).clamp(0, last)
    below = positions.long().clamp(0, last - 1)
    upper_shares = probabilities * (positions - below)
    projected = torch.zeros_like(probabilities).scatter_add(1, below, probabilities - upper_shares)
    return projected.scatter_add(1, below + 1, upper_shares)
