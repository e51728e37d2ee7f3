"""Whether a run is compiled, and compiling it."""

import gc
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from rl_runner.algorithms.base import Algorithm
from rl_runner.algorithms.optimizer_log import optimizers_in
from rl_runner.algorithms.settings import AlgorithmSettings
from rl_runner.config.train_config import TrainConfig
from rl_runner.core.devices import torch_threads
from rl_runner.core.randomness import seeded_globals
from rl_runner.envs.groups.choosing import opened_batch
from rl_runner.envs.groups.stepping import EnvGroup
from rl_runner.envs.making.factory import Recipe
from rl_runner.envs.tensor_env import TensorEnv
from rl_runner.errors import InputError
from rl_runner.evaluation.actors import PolicyActor
from rl_runner.evaluation.evaluator import beginning_of
from rl_runner.experiment.checks.probing import Probe
from rl_runner.native.guards.python_reads import leaving_no_trace
from rl_runner.native.runtime.backends import NativeBackend, RehearsalBackend
from rl_runner.native.runtime.compiler import Compiler, find_compiler
from rl_runner.native.runtime.support import support
from rl_runner.system.machine import available_cores, cpu_name, return_freed_memory
from rl_runner.training.rehearsal import BlankCollector, rehearse
from rl_runner.training.reporter import Reporter
from rl_runner.training.trainers import updates_in

# Typical seconds, fixed so that the decision depends on the config alone.
_COMPILING_COSTS = 4.0
_AN_UPDATE_SAVES = 1.25e-3
_AN_ACTION_SAVES = 1e-4
_TIMES_AS_MUCH_ON_IMAGES = 4


@dataclass(frozen=True)
class Compilation:
    """The decision. Without a compiler the run is eager."""

    compiler: Compiler | None = None
    sources: tuple[str, ...] = ()
    obstacle: str | None = None
    """Why `auto` runs eagerly where compiling would have paid."""
    left_to_torch: tuple[str, ...] = ()

    def machine(self) -> dict[str, str]:
        """What rounding depends on here, besides the libraries."""
        found = {"cpu": f"{cpu_name()} ({torch.backends.cpu.get_cpu_capability()})"}
        return found | ({"compiler": self.compiler.identity} if self.compiler else {})


def is_wanted(config: TrainConfig, settings: AlgorithmSettings, env: Probe, device: str) -> bool:
    if config.compile != "auto":
        return config.compile
    if device != "cpu":
        return False
    updates = updates_in(config, settings)
    actions = config.total_timesteps / config.num_envs
    saved = updates * _AN_UPDATE_SAVES + actions * _AN_ACTION_SAVES
    return saved * (_TIMES_AS_MUCH_ON_IMAGES if env.observations.images else 1) >= _COMPILING_COSTS


def prepare(
    config: TrainConfig,
    env: Probe,
    device: str,
    build: Callable[[], Algorithm],
    recipes: list[Recipe],
) -> Compilation:
    """Find the run's kernels, on an algorithm that `build` makes, in the two phases' `recipes`."""
    if device != "cpu":
        obstacle = f"native code runs on the CPU only, and device={device}"
    elif (compiler := find_compiler()) is None:
        obstacle = "no C++ compiler was found (install g++ or clang++, or name one in CXX)"
    else:
        rehearsal = RehearsalBackend(compiler)
        obstacle = _fault_of(compiler) or _rehearse(config, env, build, recipes, rehearsal)
        if not obstacle:
            sources = tuple(dict.fromkeys(code.source for code in rehearsal.codes))
            left = sorted({name for code in rehearsal.codes for name in code.left_to_torch})
            if env.observations.images:  # the stand-in's networks are then worth freeing at once
                del rehearsal
                gc.collect()
                return_freed_memory()
            return Compilation(compiler, sources, left_to_torch=tuple(left))
    if config.compile is True:
        raise InputError(f"compile=true, but {obstacle}. Use compile=false to run eagerly.")
    return Compilation(obstacle=obstacle)


def _fault_of(compiler: Compiler) -> str:
    try:
        support(compiler)
    except (InputError, OSError) as error:
        cause = " ".join(str(error).splitlines()[:2]).partition("Name another")[0].strip()
        return f"the C++ compiler cannot build a library ({cause})"
    return ""


def _rehearse(
    config: TrainConfig,
    env: Probe,
    build: Callable[[], Algorithm],
    recipes: list[Recipe],
    rehearsal: RehearsalBackend,
) -> str:
    """The obstacle, if there is one. What a user's classes and globals hold is put back."""
    with leaving_no_trace(), seeded_globals(config.seed, "rehearsal"), torch_threads(1):
        stand_in = build()
        stand_in.backend = rehearsal
        for optimizer in optimizers_in(vars(stand_in)).values():
            if obstacle := getattr(optimizer, "obstacle", ""):
                return obstacle
        try:
            with _stand_in_envs(None if config.is_offline else recipes[0]) as envs:
                for _ in rehearse(stand_in, config, envs):
                    if rehearsal.obstacle:
                        return rehearsal.obstacle
            if config.has_no_env:
                return rehearsal.obstacle or ""
            actor, count = PolicyActor(stand_in, config, rehearsal), recipes[1].count * env.seats
            with _stand_in_envs(recipes[1]) as envs, actor.playing(beginning_of(envs)) as act:
                actor.start(count)
                act(BlankCollector(envs, count, env.observations).observations, slice(None))
        except Exception as error:  # blank data may be to blame; if not, the run will meet it too
            return f"a rehearsal on blank data raised {type(error).__name__}: {error}"
    return rehearsal.obstacle or ""


@contextmanager
def _stand_in_envs(recipe: Recipe | None) -> Iterator[EnvGroup]:
    """Only a tensor env takes part in native code."""
    if recipe is None or recipe.kind is not TensorEnv:
        yield EnvGroup()
        return
    with opened_batch(recipe) as envs:
        envs.reset(range(envs.count))
        yield envs


def build_kernels(compilation: Compilation, reporter: Reporter) -> None:
    """Fill the cache, on every core."""
    compiler, sources = compilation.compiler, compilation.sources
    missing = [source for source in sources if compiler and not compiler.has_built(source)]
    if compiler is None or not missing:
        return
    with ThreadPoolExecutor(available_cores()) as pool:
        # A build that fails is tried again when its kernel is called, which then runs eagerly.
        builds = [pool.submit(compiler.load, s) for s in sorted(missing, key=len, reverse=True)]
        reporter.compiling(0, len(missing))
        for done, _ in enumerate(as_completed(builds), start=1):
            reporter.compiling(done, len(missing))


@contextmanager
def running_natively(
    algorithm: Algorithm, compilation: Compilation
) -> Iterator[NativeBackend | None]:
    compiler = compilation.compiler
    algorithm.backend = backend = None if compiler is None else NativeBackend(compiler)
    try:
        yield backend
    finally:
        algorithm.backend = None
