"""The optimisers that an algorithm holds, and what the log says of them."""

from typing import Any

import torch

from rl_runner.algorithms.optimizers import Optimizer
from rl_runner.algorithms.torch_optimizers import rates_of

_MAIN = ("", "actor_")


def optimizers_in(attributes: dict[Any, Any], path: str = "") -> dict[str, Any]:
    """By what their metrics begin with: `critic_` for critic_optimizer, nothing for optimizer."""
    found = {}
    for key, part in attributes.items():
        name = f"{path}{str(key).strip('_')}_"
        if isinstance(part, Optimizer | torch.optim.Optimizer):
            found[name.removesuffix("optimizer_")] = part
        elif isinstance(part, dict | list | tuple) and not path:
            found |= optimizers_in(part if isinstance(part, dict) else dict(enumerate(part)), name)
    return found


def learning_rates(optimizers: dict[str, Any]) -> dict[str, float]:
    """`learning_rate` is that of the network that acts. Another's is given where it differs."""
    rates: dict[str, float] = {}
    for prefix in sorted(optimizers, key=lambda prefix: prefix not in _MAIN):
        each = optimizers[prefix]
        own = each.rates() if isinstance(each, Optimizer) else rates_of(each)
        if not rates:
            rates = own
        elif set(own.values()) != {rates["learning_rate"]}:
            rates |= {prefix + name: rate for name, rate in own.items()}
    return rates


def gradient_norms(optimizers: dict[str, Any]) -> dict[str, float]:
    ours = {prefix: each for prefix, each in optimizers.items() if isinstance(each, Optimizer)}
    norms = {f"{prefix}grad_norm": float(each.gradient_norm) for prefix, each in ours.items()}
    return {name: norm for name, norm in norms.items() if 0 <= norm < torch.inf}
