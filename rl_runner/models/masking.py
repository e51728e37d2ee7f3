"""Choosing among the actions that a mask allows."""

import torch
from torch import Tensor

_FORBIDDEN_LOGIT = -1e8  # finite, so that a probability of 0 times its logarithm is 0


def masked_logits(logits: Tensor, mask: Tensor) -> Tensor:
    return torch.where(mask, logits, _FORBIDDEN_LOGIT)


def best_allowed(values: Tensor, mask: Tensor | None) -> Tensor:
    if mask is not None:  # an allowed action must win even if its value has diverged
        values = torch.where(mask, values.clamp(min=torch.finfo(values.dtype).min), -torch.inf)
    return values.argmax(dim=-1)


def any_allowed(shares: Tensor, mask: Tensor) -> Tensor:
    """For `shares` that are uniform in [0, 1), each allowed action is as likely."""
    counted = mask.cumsum(dim=1)
    chosen = (shares * counted[:, -1]).long()
    return (counted <= chosen[:, None]).sum(dim=1)
