"""Spreads a sweep's jobs over a machine's GPUs."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count

import torch

from rl_runner.sweeps.channel import Channel
from rl_runner.system.locks import HeldError, locked


@contextmanager
def least_used_gpu(device: str, channel: Channel) -> Iterator[None]:
    """Inside, `cuda` means that GPU. The configs stay alike, so that a report pools them."""
    with ExitStack() as stack:
        if device == "cuda" and (gpus := torch.cuda.device_count()) > 1:
            for seat in count():  # seats go round the GPUs, and each job takes the first free one
                with suppress(HeldError):
                    stack.enter_context(locked(channel.folder / f".seat-{seat}", 0))
                    break
            torch.cuda.set_device(seat % gpus)
        yield
