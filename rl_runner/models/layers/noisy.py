"""The factorised noisy layer of Fortunato et al. (2018)."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import torch
from torch import Tensor, nn

from rl_runner.models.layers.mlp import ACTIVATIONS, norms_for


class NoisyLinear(nn.Module):
    """A dense layer with learned weight noise: on in `train()`, off in `eval()`."""

    def __init__(self, in_features: int, out_features: int, sigma_init: float = 0.5) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.noise_size = in_features + out_features
        self.sigma_init, shape = sigma_init, (in_features, out_features)
        self.weight_mu, self.weight_sigma = (nn.Parameter(torch.empty(shape)) for _ in range(2))
        self.bias_mu, self.bias_sigma = (nn.Parameter(torch.empty(out_features)) for _ in range(2))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.in_features)
        for mu, sigma in ((self.weight_mu, self.weight_sigma), (self.bias_mu, self.bias_sigma)):
            nn.init.uniform_(mu, -bound, bound)
            nn.init.constant_(sigma, self.sigma_init * bound)

    def forward(self, inputs: Tensor, noise: Tensor | None = None) -> Tensor:
        """`noise` is `noise_size` standard normal numbers, the inputs' first. A batch shares them.

        Given noise is used in either mode. Without it, training mode draws from torch's generator.
        """
        if noise is None:
            if not self.training:
                return inputs @ self.weight_mu + self.bias_mu
            noise = torch.randn(self.noise_size, device=inputs.device)
        scaled = noise.sign() * noise.abs().sqrt()
        input_noise, output_noise = scaled[: self.in_features], scaled[self.in_features :]
        weight_noise = input_noise[:, None] * output_noise
        weight = torch.addcmul(self.weight_mu, self.weight_sigma, weight_noise)
        return inputs @ weight + torch.addcmul(self.bias_mu, self.bias_sigma, output_noise)


class NoisyMLP(nn.Module):
    """An MLP of noisy layers. They take their noise from `noise_start` to `noise_end`."""

    def __init__(
        self,
        sizes: Sequence[int],
        activation: str,
        sigma_init: float,
        noise_start: int,
        *,
        layer_norm: bool = False,
        activate_last: bool = False,
    ) -> None:
        super().__init__()
        layers = [NoisyLinear(inputs, outputs, sigma_init) for inputs, outputs in pairwise(sizes)]
        self.layers = nn.ModuleList(layers)
        self.norms = norms_for(sizes, activate_last) if layer_norm else None
        self.activation, self.activate_last = ACTIVATIONS[activation], activate_last
        bounds = list(accumulate((layer.noise_size for layer in layers), initial=noise_start))
        self.noise_parts = [slice(start, end) for start, end in pairwise(bounds)]
        self.noise_end = bounds[-1]

    def forward(self, values: Tensor, noise: Tensor | None = None) -> Tensor:
        for index, (layer, part) in enumerate(zip(self.layers, self.noise_parts, strict=True)):
            inputs = self._activate(values, index - 1) if index else values
            values = layer(inputs, None if noise is None else noise[part])
        return self._activate(values, -1) if self.activate_last else values

    def _activate(self, values: Tensor, layer: int) -> Tensor:
        return self.activation(values if self.norms is None else self.norms[layer](values))
