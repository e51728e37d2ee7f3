"""Evaluation: fresh envs and seeds of its own, so that it leaves no trace in training."""

import math
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import gymnasium as gym
import numpy as np

from rl_runner.config.train_config import TrainConfig
from rl_runner.core.randomness import seeded_globals, stream_seed
from rl_runner.envs.checks.contract import require_a_choice
from rl_runner.envs.checks.copies import Watch
from rl_runner.envs.episodes import Episode, as_reward
from rl_runner.envs.groups.batched import BatchedEnvs
from rl_runner.envs.groups.choosing import info_reader, opened_batch
from rl_runner.envs.groups.stepping import EnvGroup, Step
from rl_runner.envs.layers import time_limit_of
from rl_runner.envs.making.agents import agents_in
from rl_runner.envs.making.factory import Recipe
from rl_runner.envs.making.teams import seats_in, team_in
from rl_runner.errors import RunError
from rl_runner.evaluation.actors import Act, Actor
from rl_runner.evaluation.matches import Match, Opponent
from rl_runner.evaluation.scores import summarize
from rl_runner.evaluation.witnesses import Transition, Witness, unrounded
from rl_runner.native.runtime.threads import working_threads
from rl_runner.spaces import ObservationLayout, UnfitObservationError

DEFAULT_MAX_STEPS = 27_000


class AbandonedError(Exception):
    """The caller no longer wanted the result."""


class Evaluator:
    def __init__(
        self,
        actor: Actor,
        layout: ObservationLayout,
        config: TrainConfig,
        recipe: Recipe,
        opponent: Opponent | None = None,
    ) -> None:
        """The actor gets observations as rows of `layout`. A game needs an `opponent`."""
        if opponent is not None and config.eval_episodes % 2:  # as many from each seat
            config = replace(config, eval_episodes=config.eval_episodes + 1)
        self.opponent = opponent
        self.actor, self.layout, self.config, self.recipe = actor, layout, config, recipe
        self.backend, self.watch = actor.backend, Watch(recipe)

    def evaluate(
        self,
        keep_going: Callable[[], bool] = lambda: True,
        opened: Callable[[int], AbstractContextManager[gym.Env]] | None = None,
        witness: Witness | None = None,
    ) -> dict[str, float]:
        """Play `eval_episodes` episodes. Episode i has the same seed in every evaluation of a run.

        Episodes are dealt to the envs in advance: taking the first to finish would favour short
        ones. `opened` makes plain envs in the recipe's place, and `witness` sees every step.
        """
        self._keep_going, self._episodes = keep_going, dict[int, Episode]()
        self._witness = witness
        self._witnessed = self.layout if witness is None else unrounded(self.layout)
        if self.recipe.is_batched:
            with self._alone(), opened_batch(self.recipe, info_reader(self.config)) as envs:
                self._play_a_batch(envs)
        elif self.opponent is not None:
            own = opened or self.recipe.opened
            self._play_copies(partial(self.opponent.facing, own, self.recipe.count))
        else:
            self._play_copies(opened or self.recipe.opened)
        return summarize([self._episodes[number] for number in sorted(self._episodes)])

    @contextmanager
    def _alone(self) -> Iterator[None]:
        config, compiler = self.config, getattr(self.actor.backend, "compiler", None)
        with seeded_globals(config.seed, "evaluation globals"), working_threads(config, compiler):
            yield

    def _checked(self, rows: np.ndarray) -> np.ndarray:
        if not self._keep_going():
            raise AbandonedError
        if fault := self.layout.find_non_finite(rows):
            _, value = fault
            raise RunError(f"the evaluation env gave {value}")
        require_a_choice(self.layout, rows, "the evaluation env")
        return rows

    def _seed_of(self, episode: int) -> int:
        seed = seed_of_episodes(self.config.seed, self.config.recorded_seed)
        return stream_seed(seed, "evaluation", episode)

    def _play_copies(self, opened: Any) -> None:
        numbers = list(range(self.recipe.count))
        rounds = [[number] for number in numbers] if self.watch.copies_take_turns else [numbers]
        if self._witness is not None:
            self._witness.start(self._witnessed)
        with self._alone(), self.actor.playing(EnvGroup.begin_step) as act:
            are_spoilt = [self._play_side_by_side(opened, together, act) for together in rounds]
        if any(are_spoilt):  # from now on they take turns
            self._play_copies(opened)

    def _play_side_by_side(self, opened: Any, numbers: list[int], act: Act) -> bool:
        """The episodes of the envs with these numbers. Says whether they spoilt each other's."""
        first_actions = list[Any]()
        with ExitStack() as stack:
            envs = [stack.enter_context(opened(number)) for number in numbers]
            seats, play = seats_in(envs[0]), self._play_a_team if team_in(envs[0]) else self._play
            players = list(map(partial(play, first_actions), envs, numbers))
            seen = {index: first for index, (first, _) in enumerate(map(next, players))}
            outside = self.watch.look(envs[0])
            self.actor.start(len(envs) * seats)
            while seen:
                playing = [index * seats + seat for index in seen for seat in range(seats)]
                rows = _stacked(self.layout, observations := list(chain(*seen.values())))
                self.actor.see(observations)
                actions = act(self._checked(rows), playing)
                for index, first in zip(list(seen), range(0, len(rows), seats), strict=True):
                    try:
                        seen[index], new = players[index].send(actions[first : first + seats])
                    except StopIteration:
                        del seen[index]
                    else:
                        if new:
                            self.actor.forget([index * seats + seat for seat in new])
            changes = set(outside.changes() if outside else ())
        return bool(first_actions) and self.watch.must_play_again(
            changes, self._seed_of(0), first_actions
        )

    def _play(self, actions: list[Any], env: gym.Env, number: int) -> Generator[Any, Any, None]:
        """Yields what each seat sees, with the seats that begin anew, and is sent their actions.

        `actions` gets those of episode 0.
        """
        config, witness = self.config, self._witness
        max_steps = config.eval_max_steps or time_limit_of(env) or DEFAULT_MAX_STEPS
        reader, of_infos = info_reader(config), Episode()
        for episode in range(number, config.eval_episodes, self.recipe.count):
            observation, info = env.reset(seed=self._seed_of(episode))
            total, length, ended = 0.0, 0, False
            if witness is not None:
                after = _stacked(self._witnessed, [observation])
            while not ended and length < max_steps:
                (action,) = yield [observation], [] if length else [0]
                if episode == 0:
                    actions.append(action.copy())
                if witness is not None:
                    chosen = np.array(action)  # the env may write to its own
                observation, reward, terminated, truncated, info = env.step(action)
                total, length = total + as_reward(reward), length + 1
                ended = terminated or truncated
                if not math.isfinite(total):
                    raise RunError(f"the evaluation env gave a reward of {reward}")
                reader.add(of_infos, info)
                if witness is not None:
                    before, after = after, _stacked(self._witnessed, [observation])
                    ends = bool(terminated), bool(truncated), not ended and length == max_steps
                    move = before, chosen, as_reward(reward), after
                    witness.see(Transition(episode, length - 1, *move, *ends, info or {}))
            outcome = {"return": total, "length": length, "cut": not ended}
            outcome |= env.outcome() if isinstance(env, Match) else {}
            self._episodes[episode] = outcome | reader.finish(of_infos, info)

    def _play_a_team(
        self, actions: list[Any], env: gym.Env, number: int
    ) -> Generator[Any, Any, None]:
        """As `_play`. The witness sees the step of each agent that has acted."""
        config, names = self.config, agents_in(env).names
        max_steps = config.eval_max_steps or time_limit_of(env) or DEFAULT_MAX_STEPS
        reader, of_infos = info_reader(config), Episode()
        for episode in range(number, config.eval_episodes, self.recipe.count):
            team, info = env.reset(seed=self._seed_of(episode))
            total, length, ended = 0.0, 0, False
            while not ended and length < max_steps:
                joined = zip(team.present, team.acted, strict=True)
                new = [seat for seat, (now, before) in enumerate(joined) if now and not before]
                before: Any = self._witness and _stacked(self._witnessed, team.observations)
                chosen = yield team.observations, new
                if episode == 0:
                    actions.append(chosen.copy())
                team, reward, terminated, truncated, info = env.step(chosen.copy())
                total, length, ended = total + float(reward), length + 1, terminated or truncated
                if not math.isfinite(total):
                    raise RunError(f"the evaluation env gave a reward of {reward}")
                reader.add(of_infos, info)
                if self._witness is None:
                    continue
                after = _stacked(self._witnessed, team.following)
                for seat in np.flatnonzero(team.acted).tolist():
                    own = slice(seat, seat + 1)
                    move = before[own], np.array(chosen[seat]), team.rewards[seat], after[own]
                    ends = team.terminated[seat], team.truncated[seat] or bool(truncated)
                    is_cut = not any(ends) and length == max_steps
                    step = Transition(episode, length - 1, *move, *ends, is_cut, team.infos[seat])
                    self._witness.see(step._replace(agent=str(names[seat])))
            outcome = {"return": total, "length": length, "cut": not ended}
            self._episodes[episode] = outcome | reader.finish(of_infos, info)

    def _play_a_batch(self, envs: BatchedEnvs) -> None:
        """In rounds, of which each env's first episode counts."""
        config, episodes = self.config, self._episodes
        max_steps = config.eval_max_steps or envs.time_limit or DEFAULT_MAX_STEPS
        envs.keeper = None  # as with plain envs, evaluation counts what the wrappers give
        if (witness := self._witness) is not None:
            envs.layout = unrounded(envs.layout)
            witness.start(self._witnessed)
        with self.actor.playing(beginning_of(envs)) as act:
            for first in range(0, config.eval_episodes, envs.count):
                rows = envs.reset([self._seed_of(first + index) for index in range(envs.count)])
                waiting = set(range(min(envs.count, config.eval_episodes - first)))
                self.actor.start(envs.count)
                for age in range(max_steps):
                    given = rows.astype(self.layout.dtype, copy=False)
                    move = act(self._checked(given), slice(None))
                    actions, move = (move, move) if envs.tensor_env is None else move
                    step = envs.step(move)
                    if witness is not None:
                        counted, is_at_the_cap = sorted(waiting), age + 1 == max_steps
                        for index, info in zip(counted, envs.infos_of(counted), strict=True):
                            seen = _outcome(envs, step, index, is_at_the_cap)
                            before, chosen = rows[index : index + 1], np.array(actions[index])
                            witness.see(Transition(first + index, age, before, chosen, *seen, info))
                    rows, ended = step.observations, step.terminated | step.truncated
                    self.actor.forget(ended)
                    ended = ended if step.skipped is None else ended & ~step.skipped
                    for index, episode in zip(
                        ended.nonzero()[0].tolist(), step.episodes, strict=True
                    ):
                        if index in waiting:
                            waiting.remove(index)
                            own = {name.removeprefix("episode_"): n for name, n in episode.items()}
                            episodes[first + index] = own | {"cut": False}
                    if not waiting:
                        break
                for index in waiting:
                    outcome = {"return": envs.scores[index], "length": max_steps, "cut": True}
                    episodes[first + index] = outcome | envs.info_so_far(index)
        if not all(math.isfinite(episode["return"]) for episode in episodes.values()):
            raise RunError("the evaluation env gave a reward that is not finite")


def seed_of_episodes(seed: int, recorded_seed: int | None) -> int:
    """A policy that has learned from an evaluation's recording may know its episodes by heart."""
    return stream_seed(seed, "unrecorded episodes") if seed == recorded_seed else seed


def beginning_of(envs: EnvGroup) -> Callable[[Any], Any]:
    """The envs' `begin_step`. A tensor env's is its whole step, so the actions come beside it.

    They do without a witness too, or one would cost another compilation.
    """
    return envs.begin_step if envs.tensor_env is None else partial(_with_actions, envs)


def _with_actions(envs: EnvGroup, actions: Any) -> tuple[Any, Any]:
    return actions, envs.begin_step(actions)


def _outcome(
    envs: BatchedEnvs, step: Step, index: int, is_at_the_cap: bool
) -> tuple[float, np.ndarray, bool, bool, bool]:
    """Of one env, as the fields of a Transition."""
    terminated, truncated = bool(step.terminated[index]), bool(step.truncated[index])
    is_cut = is_at_the_cap and not (terminated or truncated)
    after = step.next_observations[index : index + 1]
    return float(envs.paid[index]), after, terminated, truncated, is_cut


def _stacked(layout: ObservationLayout, observations: list[Any]) -> np.ndarray:
    try:
        return layout.stack(observations)
    except UnfitObservationError as error:
        raise RunError(f"the evaluation env gave {error}") from None
