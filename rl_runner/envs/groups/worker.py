"""A worker process: it holds some of the training envs, and ends when its parent's pipe does."""

import os
import pickle
import random
import signal
import sys
import traceback
from contextlib import ExitStack, closing, suppress
from typing import Any, BinaryIO

import numpy as np

from rl_runner.errors import InputError, RunError
from rl_runner.system.generators import global_generators, seed_global
from rl_runner.system.imports import current_folder_importable
from rl_runner.system.signals import STOP_SIGNALS
from rl_runner.system.streams import forgiving_streams


def serve() -> None:
    for number in STOP_SIGNALS:  # a scheduler signals every process, and the parent has to save
        # Not SIG_IGN: an env's own processes would inherit that, and could not be terminated.
        signal.signal(number, lambda *_: None)
    requests, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what an env prints must not land among the replies
    with suppress(EOFError, BrokenPipeError), forgiving_streams(), ExitStack() as stack:
        seed, order = pickle.load(requests)
        random.seed(seed)
        np.random.seed(seed)
        try:
            with current_folder_importable():  # the recipe names the user's classes
                make, numbers = pickle.loads(order)
            envs = stack.enter_context(closing(make(numbers)))
            _seed_torch(seed)
            envs.open()
            _seed_torch(seed + 1)  # which an env may import only as it is made
        except Exception as error:
            return _reply(replies, error)
        _reply(replies, None, envs.ranges)
        while True:
            method, arguments = pickle.load(requests)
            try:
                values = getattr(envs, method)(*arguments)
            except Exception as error:
                _reply(replies, error)
            else:
                _reply(replies, None, values)


def _seed_torch(seed: int) -> None:
    if "torch" in global_generators():
        seed_global("torch", seed)


def _reply(replies: BinaryIO, error: Exception | None, values: Any = None) -> None:
    """Our own errors say all there is to say. Of the others the traceback goes."""
    is_plain = error is None or type(error) in (InputError, RunError)
    failure = error if is_plain else traceback.format_exc()
    pickle.dump((failure, values), replies)
    replies.flush()
