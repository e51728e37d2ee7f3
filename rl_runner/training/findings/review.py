"""The end of a run: it gathers the evidence, plays at random, and records what it finds."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from rl_runner.algorithms.base import Algorithm
from rl_runner.algorithms.defaults import Task
from rl_runner.config.costs import cost_in, excess
from rl_runner.config.train_config import TrainConfig
from rl_runner.core.randomness import Stream
from rl_runner.envs.making.factory import Recipe
from rl_runner.envs.making.scenario import scenarios_are_alike
from rl_runner.errors import cause_of
from rl_runner.evaluation.actors import Actor
from rl_runner.evaluation.controllers import RandomActor
from rl_runner.evaluation.evaluator import AbandonedError, Evaluator
from rl_runner.evaluation.scores import describe_evaluation
from rl_runner.models.encoders import convolved_leaves
from rl_runner.models.moments import RobustMoments
from rl_runner.spaces import Leaf
from rl_runner.storage.folder import RunFolder, findings_in
from rl_runner.system.signals import Hung
from rl_runner.training.findings.evidence import Evidence, Play
from rl_runner.training.findings.history import history_of
from rl_runner.training.findings.rules import findings_of, muting_of
from rl_runner.training.findings.tally import Tally, names_in

_REPLAY = "The policy's replay, which puts back any files that random play has replaced,"


class Review:
    def __init__(
        self,
        config: TrainConfig,
        algorithm: Algorithm,
        evaluator: Evaluator,
        keep_going: Callable[[], bool] = lambda: True,
    ) -> None:
        self.config, self.algorithm = config, algorithm
        self.evaluator, self.keep_going = evaluator, keep_going
        self.seen: Play | None = None
        """The latest evaluation's steps, if it might have been the last."""

    @property
    def harm(self) -> str | None:
        """What evaluation has done to the training envs."""
        return self.evaluator.watch.harm

    def evaluate(self, may_be_last: bool) -> dict[str, float]:
        """Looking at the steps takes time, so the other evaluations go without."""
        tally = self._tally() if may_be_last else None
        row = self.evaluator.evaluate(self.keep_going, witness=tally)
        self.seen = tally.play() if tally else None
        return row

    def play_at_random(self) -> tuple[dict[str, float], Play]:
        actor = RandomActor(self.evaluator.layout, self.algorithm.action_layout, self.config.seed)
        return self._play_again(actor)

    def _play_again(self, actor: Actor) -> tuple[dict[str, float], Play]:
        """Without the scenarios, which are not judged."""
        own, tally = self.evaluator, self._tally()
        evaluator = Evaluator(actor, own.layout, self.config, own.recipe, own.opponent)
        evaluator.watch = own.watch  # which has tried the env's copies already
        return evaluator.evaluate(self.keep_going, witness=tally), tally.play()

    def evidence(self, folder: RunFolder, best_step: int) -> Evidence:
        """Without random play."""
        if self.seen is None:  # the last evaluation was made before a resume
            _, self.seen = self._play_again(self.evaluator.actor)
        with folder.metrics_path.open("rb") as lines:
            history = history_of(lines, max(folder.record["global_step"], 1))
        config, record, recipe = self.config, folder.record, self.evaluator.recipe
        differs = recipe.wrappers.custom or recipe.wrappers.atari is not None or config.randomize
        return Evidence(
            record["global_step"],
            self.seen,
            history=history,
            best_step=best_step,
            updates=record["metrics"].get("total_gradient_steps", 0),
            stopped_early=record["reason"] is not None,
            is_solved=_is_solved(record["metrics"], recipe),
            has_a_parent=config.init_from is not None,
            budget=config.budget_key,
            is_greedy=config.eval_deterministic and not config.eval_epsilon,
            trains_as_evaluated=scenarios_are_alike(config) and not (differs or recipe.is_a_game),
            time_limit=recipe.value_of("max_episode_steps"),
            takes_a_time_limit=not (recipe.is_batched or recipe.is_one_object or recipe.is_a_game),
            **(
                _of_a_learner(self.algorithm, config)
                if self.algorithm.learns
                else {"learns": False}
            ),
        )

    def conclude(self, folder: RunFolder, best: Any, note: Callable[[str], None]) -> list[str]:
        """The run is saved and marked as finished by now, and nothing here may undo that."""
        evidence, random_play = None, None
        with _giving_up("Looking for findings", note):
            evidence = self.evidence(folder, best["global_step"])
            limits, last = self.algorithm.settings.limits(), folder.record["metrics"]
            costs = {key: (cost_in(last, key), limit) for key, limit in limits.items()}
            is_kept = not (limits and excess(best["metrics"], limits))
            evidence = replace(evidence, costs=costs, best_keeps_limits=is_kept)
        if evidence and self.config.eval_random and self.config.algo != "random":
            with _giving_up("Random play, which eval_random=false leaves out,", note):
                random_play, play = self.play_at_random()
                is_kept = not excess(random_play, limits)
                evidence = replace(evidence, random=play, random_keeps_limits=is_kept)
            if not self.evaluator.recipe.is_known_to_behave:
                # It may write files, such as videos, of which the last must be the policy's.
                with _giving_up(_REPLAY, note):
                    self._play_again(self.evaluator.actor)
        findings = findings_of(evidence) if evidence else []
        if evidence and evidence.muted and not findings:
            note(f"{muting_of(evidence.muted)}. algo.robust_scaling=false would show it.")
        if self.algorithm.learns and not self.algorithm.gradient_steps:
            folder.log("No update was made, so the policy is as it began.")
        folder.record |= {"findings": findings, "random_play": random_play}
        folder.write_record(at_any_cost=True)
        for line in closing_lines(folder.record):
            folder.log(line)
        return findings

    def _tally(self) -> Tally:
        layout, settings = self.algorithm.observation_layout.plain, self.algorithm.settings
        images = convolved_leaves(layout, settings.encoder)
        raw = [] if settings.normalize_observations else layout.leaves
        return Tally(self.algorithm.action_layout, [leaf for leaf in raw if leaf not in images])


def standing(record: Mapping[str, Any]) -> str:
    """What a run.json says of random play, if anything."""
    if not (random_play := record.get("random_play")):
        return ""
    scores = describe_evaluation(random_play, record.get("limits")).removeprefix("evaluation ")
    return f"Random play on the same episodes: {scores}."


def closing_lines(record: Mapping[str, Any]) -> list[str]:
    lines = [standing(record), *(f"finding: {finding}" for finding in findings_in(record))]
    return [line for line in lines if line]


@contextmanager
def _giving_up(what: str, note: Callable[[str], None]) -> Iterator[None]:
    """A signal is not lost here: the watch has noted it, and the launch passes it on."""
    try:
        yield
    except (AbandonedError, KeyboardInterrupt, Hung):
        note(f"{what} was given up for a signal.")
    except (Exception, SystemExit) as error:
        note(f"{what} was given up: {cause_of(error).rstrip('.')}.")


def _of_a_learner(algorithm: Algorithm, config: TrainConfig) -> dict[str, Any]:
    settings, values = algorithm.settings, algorithm.settings.to_mapping()
    spaces = algorithm.observation_layout.plain, algorithm.action_layout
    idle = {*settings.idle_settings(*spaces), *algorithm.left_to_the_update}
    idle.update(settings.for_env_steps if config.is_offline else ())
    idle.update(settings.refused)
    task = Task(*spaces, None, config.total_timesteps, config.num_envs)
    rollout = values.get("num_steps", 0) * config.num_envs
    noise, *_ = algorithm.policy.draws(1, Stream(0, "", algorithm.device), deterministic=False)
    return {
        "steps_to_an_update": max(values.get("learning_starts", 0) * (not config.data), rollout),
        "muted": list(_muted_inputs(algorithm)),
        "can_sample": noise is not None,
        "settings": {name: value for name, value in values.items() if name not in idle},
        "working": settings.defaults_for(task, {"normalize_rewards": True}),
    }


def _is_solved(metrics: dict[str, Any], recipe: Recipe) -> bool:
    """A threshold is meant for the env as it was registered."""
    goal = getattr(recipe.source, "reward_threshold", None)
    is_changed = recipe.scenario.kwargs or recipe.wrappers.custom or "eval_episodes_cut" in metrics
    is_met = goal is not None and not is_changed and metrics["eval_return_mean"] >= goal
    return bool(is_met or metrics.get("eval_success_rate") == 1)


def _muted_inputs(algorithm: Algorithm) -> Iterator[str]:
    """Those that have changed. One that never has is 0 under any scaling."""
    scaler, leaves = algorithm.preprocessor, algorithm.observation_layout.plain.leaves
    groups: list[tuple[Any, list[Leaf]]] = [
        (scaler.moments, [leaves[index] for index in scaler.vector_positions]),
        *((moments, [leaves[int(index)]]) for index, moments in scaler.leaf_moments.items()),
    ]
    for moments, own in groups:
        if isinstance(moments, RobustMoments):
            is_muted = (moments.spread() == 0) & (moments.lowest < moments.highest)
            names = [name for leaf in own for name in _names_of_inputs(leaf)]
            yield from (names[index] for index in is_muted.nonzero().flatten().tolist())


def _names_of_inputs(leaf: Leaf) -> list[str]:
    if leaf.is_categorical:
        return [leaf.name] * leaf.vector_size
    return names_in(leaf.name, leaf.space.shape)
