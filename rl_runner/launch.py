"""From a plan to a finished run: the one path that the command line and the API share."""

import traceback
from collections.abc import Sequence
from contextlib import ExitStack, closing

from rl_runner.algorithms.base import Algorithm
from rl_runner.compilation import build_kernels, running_natively
from rl_runner.envs.factory import make_env
from rl_runner.envs.scenario import scenario_for
from rl_runner.envs.tracking import TrackedEnv
from rl_runner.errors import InputError
from rl_runner.planning import Plan
from rl_runner.randomness import seeded_globals
from rl_runner.runs.folder import RunFolder
from rl_runner.runs.metrics import MetricWriter
from rl_runner.runtime.callbacks import Callback, TrainResult
from rl_runner.runtime.collector import Collector
from rl_runner.runtime.machine import keep_freed_memory, torch_threads
from rl_runner.runtime.reporter import Reporter
from rl_runner.runtime.run import Run


def launch(
    plan: Plan,
    algorithm: Algorithm,
    callbacks: Sequence[Callback],
    reporter: Reporter,
    preset: str | None = None,
) -> TrainResult:
    config = plan.config
    build_kernels(plan.compilation, reporter)
    keep_freed_memory()
    with ExitStack() as stack:
        stack.enter_context(running_natively(algorithm, plan.compilation))
        stack.enter_context(torch_threads(config.threads))
        stack.enter_context(seeded_globals(config.seed, "training globals"))
        scenario = scenario_for(config, "training")
        envs = [TrackedEnv(stack.enter_context(make_env(scenario))) for _ in range(config.num_envs)]
        collector = Collector(envs, algorithm.observation_layout, config.seed)
        trainer = plan.spec.trainer(algorithm, collector, config)

        folder = RunFolder.make(config)
        if folder.holds_files_of_a_run():
            raise InputError(f"{folder.path} holds a run already. Choose another run_dir.")
        folder.start(config)
        writer = stack.enter_context(closing(MetricWriter(folder)))
        run = Run(trainer, folder, writer, callbacks, reporter)
        run.note(
            f"Training {config.algo} on {config.env_id} for {trainer.total_steps:,} steps "
            f"(seed {config.seed}, {f'preset {preset}' if preset else 'no preset'}, "
            f"{config.device}, {'native' if config.compile else 'eager'}) in {folder.path}"
        )
        if plan.compilation.obstacle:
            run.warn(f"Running eagerly, which is slower: {plan.compilation.obstacle}.")
        try:
            return run.train()
        except KeyboardInterrupt:
            folder.set_status("interrupted", run.step, run.metrics)
            raise
        except Exception as error:
            folder.log(traceback.format_exc())
            folder.set_status("failed", run.step, run.metrics, f"{type(error).__name__}: {error}")
            raise
