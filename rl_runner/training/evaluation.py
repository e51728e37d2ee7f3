"""Evaluation: fresh envs and seeds of its own, so that it leaves no trace in training."""

import math
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import gymnasium as gym
import numpy as np

from rl_runner.algorithms.base import Algorithm
from rl_runner.config.train_config import TrainConfig
from rl_runner.core.devices import torch_threads
from rl_runner.core.randomness import Stream, seeded_globals, stream_seed
from rl_runner.envs.checks.contract import require_a_choice
from rl_runner.envs.checks.copies import Watch
from rl_runner.envs.episodes import Episode, as_reward
from rl_runner.envs.groups.batched import BatchedEnvs
from rl_runner.envs.groups.choosing import info_reader, opened_batch
from rl_runner.envs.groups.stepping import EnvGroup
from rl_runner.envs.layers import time_limit_of
from rl_runner.envs.making.factory import Recipe
from rl_runner.errors import RunError
from rl_runner.models.policy import Policy
from rl_runner.native.runtime.backends import NativeBackend
from rl_runner.native.runtime.routines import Routine
from rl_runner.spaces import UnfitObservationError
from rl_runner.training.scores import summarize

DEFAULT_MAX_STEPS = 27_000


class AbandonedError(Exception):
    """The caller no longer wanted the result."""


class _Actor:
    """Chooses for rows of observations, and remembers each row's episode."""

    def __init__(
        self,
        routine: Routine,
        policy: Policy,
        algorithm: Algorithm,
        config: TrainConfig,
        keep_going: Callable[[], bool],
    ) -> None:
        self.routine, self.policy, self.keep_going = routine, policy, keep_going
        self.layout, self.choice = (
            algorithm.observation_layout,
            (config.eval_deterministic, config.eval_epsilon),
        )
        self.stream = Stream(config.seed, "evaluation actions", algorithm.device)

    def start(self, count: int) -> None:
        self.state = self.policy.first_state(count)

    def __call__(self, rows: np.ndarray) -> Any:
        if not self.keep_going():
            raise AbandonedError
        if fault := self.layout.find_non_finite(rows):
            raise RunError(f"the evaluation env gave {fault[1]}")
        require_a_choice(self.layout, rows, "the evaluation env")
        draws = self.policy.draws(len(rows), self.stream, *self.choice, self.layout.masks_in(rows))
        begun, self.state = self.routine(rows, self.state, *draws)
        return begun

    def forget(self, rows: Any) -> None:
        if self.state is not None:
            self.state[rows] = 0

    def keep(self, rows: list[int]) -> None:
        if self.state is not None:
            self.state = self.state[rows]


class Evaluator:
    """It has a backend of its own, so a checkpoint gives the same scores as it did in its run."""

    def __init__(
        self,
        algorithm: Algorithm,
        config: TrainConfig,
        recipe: Recipe,
        backend: NativeBackend | None,
    ) -> None:
        self.algorithm, self.config, self.recipe = algorithm, config, recipe
        self.backend, self.device = backend, algorithm.device
        self.begin_step: Callable[[Any], Any] = EnvGroup.begin_step
        self._act = Routine("Evaluation", self, _act)
        self.watch = Watch(recipe)

    def evaluate(
        self,
        keep_going: Callable[[], bool] = lambda: True,
        opened: Callable[[], AbstractContextManager[gym.Env]] | None = None,
    ) -> dict[str, float]:
        """Play `eval_episodes` episodes. Episode i has the same seed in every evaluation of a run.

        Episodes are dealt to the envs in advance: taking the first to finish would favour short
        ones. `opened` makes plain envs in the recipe's place.
        """
        if self.recipe.is_batched:
            batch = opened_batch(self.recipe, info_reader(self.config))
            with self._acting(keep_going) as act, batch as envs:
                envs.keeper = None  # as with plain envs, evaluation counts what the wrappers give
                self.begin_step = envs.begin_step
                return summarize(_play_together(envs, act, self.config))
        make = self.recipe.opened if opened is None else lambda number: opened()
        while True:
            numbers, episodes, is_spoilt = range(self.recipe.count), dict[int, Episode](), False
            rounds = [[n] for n in numbers] if self.watch.copies_take_turns else [list(numbers)]
            with self._acting(keep_going) as act:
                for together in rounds:
                    is_spoilt |= self._play_apart(make, together, act, episodes)
            if not is_spoilt:
                return summarize([episodes[number] for number in sorted(episodes)])

    def rehearse(self, envs: EnvGroup) -> None:
        self.begin_step = envs.begin_step
        with self._acting(lambda: True) as act:
            rows = self.algorithm.observation_layout.lowest(self.recipe.count)
            if (masks := self.algorithm.observation_layout.masks_in(rows)) is not None:
                masks[:] = True
            act.start(len(rows))
            act(rows)

    @contextmanager
    def _acting(self, keep_going: Callable[[], bool]) -> Iterator[_Actor]:
        config = self.config
        self.policy, self._act.changes = self.algorithm.policy, 0
        actor = _Actor(self._act, self.policy, self.algorithm, config, keep_going)
        with (
            seeded_globals(config.seed, "evaluation globals"),
            torch_threads(config.threads),
            self.policy.frozen(),
        ):
            yield actor

    def _play_apart(
        self, make: Any, numbers: list[int], act: _Actor, episodes: dict[int, Episode]
    ) -> bool:
        """The episodes of the envs with these numbers. Says whether they spoilt each other's."""
        config, actions = self.config, list[Any]()
        with ExitStack() as stack:
            envs = {number: stack.enter_context(make(number)) for number in numbers}
            players = [
                _play(
                    env,
                    range(n, config.eval_episodes, self.recipe.count),
                    config,
                    episodes,
                    actions,
                )
                for n, env in envs.items()
            ]
            observations = [next(player)[0] for player in players]
            outside = self.watch.look(envs[numbers[0]])
            self._drive(players, observations, act)
            changes = set(outside.changes() if outside else ())
        seed = stream_seed(config.seed, "evaluation", 0)
        return bool(actions) and self.watch.must_play_again(changes, seed, actions)

    def _drive(self, players: list[Any], observations: Any, act: _Actor) -> None:
        act.start(len(players))
        while players:
            try:
                rows = self.algorithm.observation_layout.stack(observations)
            except UnfitObservationError as error:
                raise RunError(f"the evaluation env gave {error}") from None
            sent = [player.send(action) for player, action in zip(players, act(rows), strict=False)]
            observations, ages = zip(*sent, strict=True)
            if 0 in ages:
                act.forget([index for index, age in enumerate(ages) if not age])
                act.keep(left := [n for n, seen in enumerate(observations) if seen is not None])
                players, observations = [players[n] for n in left], [observations[n] for n in left]


def _act(evaluator: Evaluator, *arguments: Any) -> Any:
    actions, state = evaluator.policy.act(*arguments)
    return evaluator.begin_step(actions), state


def _play(
    env: gym.Env,
    numbers: range,
    config: TrainConfig,
    episodes: dict[int, Episode],
    actions: list[Any],
) -> Generator[Any, Any, None]:
    """Yields each observation with its step, and is sent actions. None says that it is done.

    `actions` gets those of episode 0.
    """
    max_steps = config.eval_max_steps or time_limit_of(env) or DEFAULT_MAX_STEPS
    reader, of_infos = info_reader(config), Episode()
    for number in numbers:
        observation, info = env.reset(seed=stream_seed(config.seed, "evaluation", number))
        total, length, ended = 0.0, 0, False
        while not ended and length < max_steps:
            action = yield observation, length
            if number == 0:
                actions.append(action.copy())
            observation, reward, terminated, truncated, info = env.step(action)
            total, length, ended = total + as_reward(reward), length + 1, terminated or truncated
            if not math.isfinite(total):
                raise RunError(f"the evaluation env gave a reward of {reward}")
            reader.add(of_infos, info)
        outcome = {"return": total, "length": length, "cut": not ended}
        episodes[number] = outcome | reader.finish(of_infos, info)
    yield None, 0


def _play_together(envs: BatchedEnvs, act: _Actor, config: TrainConfig) -> list[Episode]:
    """In rounds, of which each env's first episode counts."""
    max_steps = config.eval_max_steps or envs.time_limit or DEFAULT_MAX_STEPS
    episodes: dict[int, Episode] = {}
    for first in range(0, config.eval_episodes, envs.count):
        numbers = range(first, first + envs.count)
        rows = envs.reset([stream_seed(config.seed, "evaluation", number) for number in numbers])
        waiting = set(range(min(envs.count, config.eval_episodes - first)))
        act.start(envs.count)
        for _ in range(max_steps):
            step = envs.step(act(rows))
            rows, ended = step.observations, step.terminated | step.truncated
            act.forget(ended)
            ended = ended if step.skipped is None else ended & ~step.skipped
            for index, episode in zip(ended.nonzero()[0].tolist(), step.episodes, strict=True):
                if index in waiting:
                    waiting.remove(index)
                    own = {name.removeprefix("episode_"): value for name, value in episode.items()}
                    episodes[first + index] = own | {"cut": False}
            if not waiting:
                break
        for index in waiting:
            episodes[first + index] = {
                "return": envs.scores[index],
                "length": max_steps,
                "cut": True,
                **envs.info_so_far(index),
            }
    if not all(math.isfinite(episode["return"]) for episode in episodes.values()):
        raise RunError("the evaluation env gave a reward that is not finite")
    return [episodes[number] for number in sorted(episodes)]
