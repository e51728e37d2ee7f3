"""Whether a run is compiled, and compiling it."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

from rl_runner.algorithms.base import Algorithm, AlgorithmSettings
from rl_runner.config.train_config import TrainConfig
from rl_runner.core.devices import torch_threads
from rl_runner.core.randomness import seeded_globals
from rl_runner.errors import InputError
from rl_runner.experiment.probing import Probe
from rl_runner.native.backends import NativeBackend, RehearsalBackend
from rl_runner.native.compiler import Compiler, find_compiler
from rl_runner.native.nesting import UntraceableError
from rl_runner.system.machine import available_cores
from rl_runner.training.reporter import Reporter
from rl_runner.training.trainers import Trainer

# Typical seconds, fixed so that the decision depends on the config alone.
_COMPILING_COSTS = 4.0
_AN_UPDATE_SAVES = 1.25e-3
_AN_ACTION_SAVES = 1e-4


@dataclass(frozen=True)
class Compilation:
    """The decision. Without a compiler the run is eager."""

    compiler: Compiler | None = None
    sources: tuple[str, ...] = ()
    obstacle: str | None = None
    """Why `auto` runs eagerly where compiling would have paid."""


def is_wanted(
    config: TrainConfig, settings: AlgorithmSettings, env: Probe, device: str, threads: int
) -> bool:
    if config.compile != "auto":
        return config.compile
    # Native code has one thread, and leaves convolutions to torch.
    if device != "cpu" or threads != 1 or env.observations.images:
        return False
    updates = settings.count_gradient_steps(config.total_timesteps, config.num_envs)
    actions = config.total_timesteps / config.num_envs
    return updates * _AN_UPDATE_SAVES + actions * _AN_ACTION_SAVES >= _COMPILING_COSTS


def prepare(config: TrainConfig, trainer: type[Trainer], stand_in: Algorithm) -> Compilation:
    """Find the run's kernels. `stand_in` is an algorithm like the run's, which this uses up."""
    if stand_in.device.type != "cpu":
        obstacle = f"native code runs on the CPU only, and device={stand_in.device}"
    elif (compiler := find_compiler()) is None:
        obstacle = "no C++ compiler was found (install g++ or clang++, or name one in CXX)"
    else:
        stand_in.backend = rehearsal = RehearsalBackend()
        try:
            with seeded_globals(config.seed, "rehearsal"), torch_threads(1):
                trainer.rehearse(stand_in, config)
            return Compilation(compiler, tuple(dict.fromkeys(rehearsal.sources)))
        except UntraceableError as error:
            obstacle = str(error)
    if config.compile is True:
        raise InputError(f"compile=true, but {obstacle}. Use compile=false to run eagerly.")
    return Compilation(obstacle=obstacle)


def build_kernels(compilation: Compilation, reporter: Reporter) -> None:
    """Fill the cache, on every core."""
    compiler = compilation.compiler
    missing = [
        source for source in compilation.sources if compiler and not compiler.has_built(source)
    ]
    if compiler is None or not missing:
        return
    with ThreadPoolExecutor(available_cores()) as pool:
        builds = pool.map(compiler.load, sorted(missing, key=len, reverse=True))
        reporter.compiling(0, len(missing))
        for done, _ in enumerate(builds, start=1):
            reporter.compiling(done, len(missing))


@contextmanager
def running_natively(algorithm: Algorithm, compilation: Compilation) -> Iterator[None]:
    if compilation.compiler is not None:
        algorithm.backend = NativeBackend(compilation.compiler)
    try:
        yield
    finally:
        algorithm.backend = None
