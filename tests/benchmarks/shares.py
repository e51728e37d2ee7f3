"""Seconds that one env step of a workload spends in matrix products and in the env.

Each is timed alone, since timers inside the loop would cost more than a small product does.
"""

import time
from collections import Counter

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from rl_runner import Callback, train
from rl_runner.envs.factory import make_env
from rl_runner.envs.scenario import scenario_for
from rl_runner.native.codegen import generate
from rl_runner.native.compiler import find_compiler
from rl_runner.native.program import Program
from rl_runner.native.tracing import trace

PRODUCTS = ("mm", "addmm", "bmm", "baddbmm", "convolution", "convolution_backward")
REPEATS = 8


class ProductCounter(TorchDispatchMode, Callback):
    """Counts the products of two whole rounds of collecting and updating."""

    def __init__(self, after_updates):
        super().__init__()
        self.after_updates = after_updates
        self.counts, self.examples, self.steps = Counter(), {}, []

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if 0 < len(self.steps) < 3 and func.overloadpacket.__name__ in PRODUCTS:
            key = func, tuple((a.shape, a.stride()) for a in args if isinstance(a, torch.Tensor))
            self.counts[key] += 1
            self.examples[key] = [a.detach() if isinstance(a, torch.Tensor) else a for a in args]
        return func(*args, **(kwargs or {}))

    def on_collect_end(self, progress, result):
        if progress.total_gradient_steps >= self.after_updates:
            self.steps.append(progress.global_step)
        if len(self.steps) == 3:
            progress.request_stop("counted")


def seconds_per_call(function, seconds=0.01):
    function()
    calls, start = 0, time.process_time()
    while (spent := time.process_time() - start) < seconds:
        function()
        calls += 1
    return spent / calls


def product_seconds(config, sides):
    # Native products are quicker once training has made the activations sparse.
    with ProductCounter(after_updates=300 if "native" in sides else 1) as counter:
        train(config, [counter])
    seconds = dict.fromkeys(sides, 0.0)
    for key, count in counter.counts.items():

        def repeated(operation=key[0], args=counter.examples[key]):
            return [operation(*args) for _ in range(REPEATS)]

        timed = {"eager": repeated}
        if "native" in sides:
            graph, _ = trace(lambda: tuple(out.flatten()[0] for out in repeated()), ())
            code = generate(graph)
            program = Program(code, find_compiler().load(code.source))
            timed["native"] = lambda program=program: program([])
        for side in sides:
            steps = counter.steps[2] - counter.steps[0]
            seconds[side] += (
                min(seconds_per_call(timed[side]) for _ in range(3)) / REPEATS * count / steps
            )
    return seconds


def env_seconds(config):
    with make_env(scenario_for(config, "training")) as env:
        env.reset(seed=0)
        actions = [env.action_space.sample() for _ in range(500)]

        def play():
            for action in actions:
                if any(env.step(action)[2:4]):
                    env.reset()

        return seconds_per_call(play, 0.2) / len(actions)
