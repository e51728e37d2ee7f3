"""TD3's update at 64-64 and batch 128, native against eager, with each common layer.

python -m tests.benchmarks.layers [LAYER ...]
"""

import sys
import time
from statistics import median

import torch
from gymnasium.spaces import Box
from torch import nn

from rl_runner.algorithms import TD3, ReplayBatch
from rl_runner.core.devices import denormals_flushed, keep_freed_memory
from rl_runner.native.runtime.backends import NativeBackend
from rl_runner.native.runtime.compiler import find_compiler

WIDTH, BATCH = 64, 128


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Embedded(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(10, WIDTH)

    def forward(self, x):
        return x + self.table((x[:, 0].detach().sigmoid() * 9).long())


# What follows each hidden layer of the actor and of the critics.
LAYERS = {
    "relu": lambda: [nn.ReLU()],
    "layer_norm": lambda: [nn.LayerNorm(WIDTH), nn.ReLU()],
    "batch_norm": lambda: [nn.BatchNorm1d(WIDTH), nn.ReLU()],
    "group_norm": lambda: [nn.GroupNorm(4, WIDTH), nn.ReLU()],
    "rms_norm": lambda: [nn.RMSNorm(WIDTH), nn.ReLU()],
    "dropout": lambda: [nn.Dropout(0.1), nn.ReLU()],
    "gelu": lambda: [nn.GELU()],
    "mish": lambda: [nn.Mish()],
    "softplus": lambda: [nn.Softplus()],
    "sin": lambda: [Function(torch.sin)],
    "cos": lambda: [Function(torch.cos)],
    "embedding": lambda: [Embedded(), nn.ReLU()],
    "sort": lambda: [Function(lambda x: x.sort(1).values), nn.ReLU()],
    "weight_decay": lambda: [nn.ReLU()],
}


class Network(nn.Sequential):
    layer = "relu"

    def __init__(self, inputs, outputs):
        after = LAYERS[self.layer]
        hidden = [nn.Linear(inputs, WIDTH), *after(), nn.Linear(WIDTH, WIDTH), *after()]
        super().__init__(*hidden, nn.Linear(WIDTH, outputs))


class Critic(nn.Module):
    def __init__(self, observation_size, action_size):
        super().__init__()
        self.network = Network(observation_size + action_size, 1)

    def forward(self, observations, actions):
        return self.network(torch.cat([observations, actions], dim=1))


def build(layer, backend):
    Network.layer = layer
    networks = {"actor_arch": f"{__name__}:Network", "critic_arch": f"{__name__}:Critic"}
    decay = 0.01 if layer == "weight_decay" else 0.0
    algorithm = TD3(Box(-1, 1, (3,)), Box(-1, 1, (1,)), weight_decay=decay, **networks)
    algorithm.backend = backend
    return algorithm


def seconds_of(algorithm, batch, updates):
    start = time.process_time()
    for _ in range(updates):
        algorithm.update(batch)
    return (time.process_time() - start) / updates


def main():
    torch.set_num_threads(1)
    keep_freed_memory()
    rows, numbers = torch.randn(2, BATCH, 3), torch.rand(3, BATCH)
    batch = ReplayBatch(rows[0], numbers[0, :, None], numbers[1], rows[1], numbers[2])
    for layer in sys.argv[1:] or LAYERS:
        eager, native = build(layer, None), build(layer, backend := NativeBackend(find_compiler()))
        with denormals_flushed():
            seconds_of(eager, batch, 10), seconds_of(native, batch, 200)
            turns = [
                (seconds_of(eager, batch, 20), seconds_of(native, batch, 100)) for _ in range(7)
            ]
        left = {name for k in backend.kernels.values() for name in k.program.code.left_to_torch}
        print(
            f"{layer:13}{median(slow / fast for slow, fast in turns):5.1f}x, "
            f"{median(fast for _, fast in turns) * 1e6:.0f} µs",
            *left,
            backend.obstacle or "",
            flush=True,
        )


if __name__ == "__main__":
    main()
