"""The managed agent: an algorithm with its config and its run."""

import logging
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from rl_runner.algorithms.base import Algorithm
from rl_runner.analysis.recordings.recorder import recording
from rl_runner.config.keys import nest
from rl_runner.config.train_config import AUTO, TrainConfig
from rl_runner.core.devices import torch_threads
from rl_runner.core.randomness import Stream
from rl_runner.envs.making.given import GivenData, GivenEnv, GivenEnvs
from rl_runner.errors import InputError
from rl_runner.experiment.checks.glancing import Glances
from rl_runner.experiment.checks.probing import require_evaluation_fits
from rl_runner.experiment.evaluating import evaluation_seed, evaluator_for
from rl_runner.experiment.launch import finished_result, launch
from rl_runner.experiment.planning import Plan, make_plan, plan_from_checkpoint
from rl_runner.experiment.predicting import act_on
from rl_runner.experiment.restoring import with_all_that_is_stored
from rl_runner.experiment.resuming import config_to_repeat, config_to_resume
from rl_runner.experiment.sources import Survey
from rl_runner.experiment.staleness import require_class_as_defined
from rl_runner.experiment.working_defaults import worked_out
from rl_runner.notebook import Panel, brief_tracebacks, is_in_a_kernel
from rl_runner.registry import shipped_base_of
from rl_runner.storage.checkpoints import find_checkpoint, read_checkpoint, write_checkpoint
from rl_runner.storage.folder import RunFolder
from rl_runner.storage.paths import user_path
from rl_runner.system.given_classes import keep_in_reach
from rl_runner.training.callbacks import Callback, Progress, TrainResult, checked_callbacks
from rl_runner.training.reporter import Reporter
from rl_runner.training.snapshots import config_of, load_algorithm, policy_snapshot

A = TypeVar("A", bound="Agent")


class Agent:
    """An algorithm with its config: it learns, acts, and is saved and loaded."""

    _algo: ClassVar[str | None] = None
    _global_step = 0
    _run_dir: Path | None = None
    _is_only_a_policy = False
    _evaluation_seed: int | None = None

    @brief_tracebacks()
    def __init__(
        self,
        config: TrainConfig,
        *,
        env: GivenEnv = None,
        eval_env: GivenEnv = None,
        data: GivenData = None,
    ) -> None:
        """Either env is a function that makes one, or an instance. It takes the place of the id.

        `data` is a path or a mapping of arrays, and takes the place of `data.path`.
        """
        if (config := config.reopened()).algo == AUTO:
            config = replace(config, algo=self._algo or AUTO)
        if given_class := config.origin.classes.get(config.algo):
            keep_in_reach(config.algo, given_class)
            require_class_as_defined(config.algo, given_class, "config")
        self._require_own_algorithm(config.algo)
        given = GivenEnvs(env, eval_env, data)
        config = config_to_repeat(worked_out(given.named_in(config), Glances(given)))
        Survey(config, given)  # which notes the first values of counters, before any env is made
        plan = make_plan(config, given=given)
        self._adopt(plan, plan.build_algorithm())

    @property
    def config(self) -> TrainConfig:
        """The config, with every default and every `auto` filled in."""
        return self._plan.config

    @brief_tracebacks()
    def learn(
        self, callbacks: Sequence[Callback] = (), *, total_timesteps: int | None = None
    ) -> TrainResult:
        """Train to the end. A run that was begun goes on in its folder, or is extended."""
        callbacks = checked_callbacks(callbacks)
        if self._is_only_a_policy:
            raise InputError(
                "This agent was loaded from a file that holds only a policy. To go on "
                "training, load its run folder."
            )
        if is_in_a_kernel():
            panel = Panel(self.config, self._plan.given, bool(callbacks))
            with panel.showing_how_it_ends():
                result = self._learn([panel, *callbacks], total_timesteps, panel)
            panel.finish(result)
        else:
            result = self._learn(callbacks, total_timesteps, Reporter())
            for finding in result.findings:  # as a warning, `-W error` would lose the result
                logging.getLogger("rl_runner").warning("finding: %s", finding)
        return result

    def _learn(
        self, callbacks: list[Callback], total_timesteps: int | None, reporter: Reporter
    ) -> TrainResult:
        plan, algorithm = self._plan, self.algorithm
        keep_in_reach(self.config.algo, plan.spec.source)
        if (folder := self._folder_of_its_run()) is not None:
            budget = (
                {} if total_timesteps is None else nest(self.config.budget_key, total_timesteps)
            )
            resumed = config_to_resume(folder, {"device": self.config.device, **budget})
            origin = resumed.origin._replace(classes=self.config.origin.classes)
            resumed = replace(resumed.with_secrets_of(self.config), origin=origin)
            plan = make_plan(resumed, given=plan.given)
            algorithm = plan.build_algorithm()
        elif total_timesteps is not None:
            raise InputError("total_timesteps extends a run. A new run takes it from its config.")
        else:
            require_class_as_defined(self.config.algo, plan.spec.source, "agent")
        result = finished_result(plan.config, plan.given, callbacks)
        if result is None:
            handover = _Handover(self, plan, algorithm)
            result = launch(plan, algorithm, [handover, *callbacks], reporter)
        else:
            load_algorithm(algorithm, read_checkpoint(find_checkpoint(result.run_dir)))
            self._adopt(plan, algorithm)
        self._global_step, self._run_dir = int(result.metrics["global_step"]), result.run_dir
        return result

    @brief_tracebacks()
    def evaluate(
        self,
        num_episodes: int | None = None,
        *,
        env: GivenEnv = None,
        seed: int | None = None,
        record: str | Path | None = None,
    ) -> dict[str, float]:
        """The `eval_*` metrics, on the run's evaluation env or `env`.

        The episodes are those of the run's evaluations, or of `seed`. A best.pt meets fresh ones.
        `record` names a CSV file for every step, which gets a figure beside it.
        """
        seed = self._evaluation_seed if seed is None else seed
        config = self.config if seed is None else replace(self.config, seed=seed)
        if num_episodes is not None:
            config = replace(config, eval_episodes=num_episodes)
        if env is not None:  # the keys of the run's scenarios are not this env's
            config = replace(config, scenarios={}, stop_at={}, best_by=TrainConfig.best_by)
        given = self._plan.given if env is None else GivenEnvs(None, env)
        plan = replace(self._plan, config=config, given=given)
        recipe = plan.recipe("evaluation")
        require_evaluation_fits(recipe, plan.env)
        with recording(record, config, plan.env.actions, warnings.warn) as recorder:
            return evaluator_for(self.algorithm, config, recipe).evaluate(witness=recorder)

    def predict(
        self, observation: Any, deterministic: bool = True, *, action_mask: Any = None
    ) -> Any:
        """The env's action for the env's observation, or a batch of them for a batch."""
        if self.algorithm.policy.first_state(1) is not None:
            raise InputError(
                "This agent has memory, which predict would lose. "
                "Use `action, state = agent.act(observation, state)`, starting from state=None."
            )
        return self.act(observation, action_mask=action_mask, deterministic=deterministic)[0]

    def act(
        self,
        observation: Any,
        state: Any = None,
        *,
        action_mask: Any = None,
        deterministic: bool = True,
    ) -> tuple[Any, Any]:
        """As `predict`, and the state for the next call. `state=None` starts an episode."""
        with torch_threads(self.config.torch_threads):
            return act_on(
                self.algorithm, observation, state, action_mask, self._stream, deterministic
            )

    def save(self, path: str | Path) -> Path:
        """Write the policy and its config to one file, and return the file's path."""
        path = user_path(path).absolute()
        step = max(self._global_step, self.algorithm.env_steps)  # learn() may not have returned
        path.parent.mkdir(parents=True, exist_ok=True)
        write_checkpoint(path, policy_snapshot(self.algorithm, self.config, step))
        return path

    @classmethod
    def load(
        cls: type[A],
        path: str | Path,
        device: str = "cpu",
        *,
        env: GivenEnv = None,
        eval_env: GivenEnv = None,
        data: GivenData = None,
    ) -> A:
        """The agent in a checkpoint, or in a run folder's last checkpoint."""
        path = user_path(path).absolute()
        file = find_checkpoint(path) if path.is_dir() else find_checkpoint(None, str(path))
        checkpoint = read_checkpoint(file)
        plan = plan_from_checkpoint(checkpoint, config_of(checkpoint, device=device))
        plan = replace(plan, given=GivenEnvs(env, eval_env, data))
        cls._require_own_algorithm(plan.config.algo)
        agent_class: Any = _managed_class(plan.config.algo) if cls is Agent else cls
        agent = agent_class.__new__(agent_class)
        agent._adopt(plan, with_all_that_is_stored(plan, checkpoint))
        agent._global_step = checkpoint["global_step"]
        agent._evaluation_seed = evaluation_seed(checkpoint)
        folder = RunFolder(file.parent.parent)
        if "trainer" in checkpoint and file == folder.checkpoint("last"):
            agent._run_dir = folder.path
        else:
            agent._is_only_a_policy = True
        return agent

    def _adopt(self, plan: Plan, algorithm: Algorithm) -> None:
        self._plan, self.algorithm = plan, algorithm
        self._stream = Stream(plan.config.seed, "predictions", self.algorithm.device)

    def _folder_of_its_run(self) -> RunFolder | None:
        """None if the run has not begun, in this process or in another."""
        if self._run_dir is not None:
            return RunFolder.existing(self._run_dir)
        run_dir = config_to_repeat(self.config).run_dir  # another run may have taken it since
        if run_dir is None or not RunFolder(run_dir).holds_files_of_a_run():
            return None
        return RunFolder(run_dir)

    @classmethod
    def _require_own_algorithm(cls, algo: str) -> None:
        if cls._algo not in (None, algo) and (
            ":" not in algo or cls._algo != shipped_base_of(algo)
        ):
            raise InputError(
                f"{cls.__name__} takes algo={cls._algo!r}, and this is {algo!r}. "
                "rl_runner.train and rl_runner.load take any algorithm."
            )


class _Handover(Callback):
    """Gives the agent its run as training starts.

    Until then a refusal leaves its weights alone. From then `learn` after a Ctrl-C goes on there.
    """

    def __init__(self, agent: Agent, plan: Plan, algorithm: Algorithm) -> None:
        self.agent, self.plan, self.algorithm = agent, plan, algorithm

    def on_train_start(self, progress: Progress) -> None:
        self.agent._adopt(self.plan, self.algorithm)
        self.agent._global_step, self.agent._run_dir = progress.global_step, progress.run_dir


def _managed_class(algo: str) -> type[Agent]:
    algo = shipped_base_of(algo) or algo if ":" in algo else algo
    return next((managed for managed in Agent.__subclasses__() if managed._algo == algo), Agent)
