"""How many threads work in native code. No number that it computes depends on that."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from rl_runner.config.train_config import TrainConfig
from rl_runner.core.devices import torch_threads
from rl_runner.native.runtime.compiler import Compiler
from rl_runner.native.runtime.support import support
from rl_runner.system.machine import CoreWatch

_MOST_BY_ITSELF = 8
_SECONDS_BETWEEN_LOOKS = 0.25
_IN_USE = threading.Lock()


@contextmanager
def working_threads(config: TrainConfig, compiler: Compiler | None) -> Iterator[None]:
    """Torch's, and with a compiler those of native code.

    A process has one set of those, which the outermost user keeps, as training does in evaluation.
    """
    with torch_threads(config.torch_threads), ExitStack() as stack:
        if compiler is not None and _IN_USE.acquire(blocking=False):
            stack.callback(_IN_USE.release)
            stack.enter_context(native_threads(compiler, config.threads))
        yield


@contextmanager
def native_threads(compiler: Compiler, count: int | str) -> Iterator[None]:
    """So many, or with "auto" as many as there are cores that no other process uses."""
    library, has_ended = support(compiler), threading.Event()

    def follow_the_load() -> None:
        cores = CoreWatch()
        while not has_ended.wait(_SECONDS_BETWEEN_LOOKS):
            library.allow(min(cores.left_by_others(), _MOST_BY_ITSELF) - 1)

    follower = threading.Thread(target=follow_the_load, name="idle cores", daemon=True)
    if isinstance(count, int):
        library.allow(count - 1)
    else:
        follower.start()
    try:
        yield
    finally:
        has_ended.set()
        if follower.is_alive():
            follower.join()
        library.dismiss()
