"""The device and the threads that a run uses."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from rl_runner.errors import InputError

_DENORMAL = 1e-310


def choose_device(device: str, has_images: bool) -> str:
    """Small dense networks are faster on the CPU than on any GPU."""
    if device == "auto":
        return "cuda" if has_images and torch.cuda.is_available() else "cpu"
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9]\d?))?", device):
        raise InputError(f"device must be auto, cpu, cuda or cuda:N, not {device!r}.")
    if device != "cpu" and (torch.device(device).index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"device={device} is not there: torch {torch.__version__} sees "
            f"{torch.cuda.device_count()} CUDA devices. Use device=cpu."
        )
    return device


def keep_freed_memory() -> None:
    """Stop glibc from returning each update's temporaries to the system, to fault them in again.

    It raises its thresholds by itself once it has freed a block this large.
    """
    torch.empty(31 * 2**20, dtype=torch.uint8)


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def working_on(device: str) -> Iterator[None]:
    """On a GPU: its generator is the one that is seeded and saved, and cuDNN is told to repeat."""
    with ExitStack() as stack:
        if device != "cpu":
            stack.enter_context(torch.cuda.device(device))
            cudnn = torch.backends.cudnn
            stack.callback(setattr, cudnn, "deterministic", cudnn.deterministic)
            cudnn.deterministic = True
        yield


@contextmanager
def denormals_flushed() -> Iterator[None]:
    """Adam's moments of dead units decay into denormals, which are very slow on many CPUs."""
    was_flushing = _DENORMAL / 2 * 2 == 0
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(was_flushing)
