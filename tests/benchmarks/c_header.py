"""One action of a 64-64 policy: the C header against onnxruntime, taking turns on one thread.

python -m tests.benchmarks.c_header
"""

import ctypes
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import onnxruntime
from gymnasium.spaces import Box

from rl_runner.algorithms import PPO
from rl_runner.deploy.export import export_policy
from tests.deploy.headers import built

INPUTS, OUTPUTS, TURNS, CALLS = 8, 2, 15, 5000


def in_onnxruntime(file, observation, action):
    """With its arrays bound beforehand, which is its quickest way."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file, options)
    binding, value = session.io_binding(), onnxruntime.OrtValue.ortvalue_from_numpy
    binding.bind_ortvalue_input("observation", value(observation))
    binding.bind_ortvalue_output("action", value(action))
    return partial(session.run_with_iobinding, binding)


def in_c(header, observation, action):
    library = ctypes.CDLL(str(built(header, "gcc", "-shared", "-fPIC", "-lm")))
    return partial(
        library.policy_act, *(ctypes.c_void_p(a.ctypes.data) for a in (observation, action))
    )


def microseconds_of(act):
    start = time.process_time()
    for _ in range(CALLS):
        act()
    return (time.process_time() - start) / CALLS * 1e6


def main():
    observation = np.random.default_rng(0).uniform(-1, 1, (1, INPUTS)).astype(np.float32)
    spaces = Box(-1, 1, (INPUTS,)), Box(-2, 2, (OUTPUTS,))
    for activation in ("relu", "tanh"):
        algorithm = PPO(
            *spaces, hidden_sizes=(64, 64), activation=activation, normalize_observations=True
        )
        actions = np.zeros((2, 1, OUTPUTS), np.float32)
        with tempfile.TemporaryDirectory() as folder:
            ours = in_c(export_policy(algorithm, Path(folder), "c"), observation, actions[0])
            file = export_policy(algorithm, Path(folder), "onnx")
            theirs = in_onnxruntime(file, observation, actions[1])
        turns = [(microseconds_of(ours), microseconds_of(theirs)) for _ in range(TURNS)]
        np.testing.assert_allclose(*actions, atol=1e-5)
        header, runtime = map(median, zip(*turns, strict=True))
        ratio = median(slow / fast for fast, slow in turns)
        print(f"{activation}: header {header:.1f} µs, onnxruntime {runtime:.1f} µs, {ratio:.1f}x")


if __name__ == "__main__":
    main()
