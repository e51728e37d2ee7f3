"""Actors that have learned nothing: random play, and a rule that the user has written."""

import reprlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import numpy as np
import torch

from rl_runner.core.randomness import Stream
from rl_runner.errors import RunError
from rl_runner.evaluation.actors import Act, Actor
from rl_runner.models.policy import decoder_for
from rl_runner.spaces import ActionLayout, ObservationLayout, as_arrays


class Controller:
    """A rule for acting. Its constructor takes the `algo.*` keys, and each env has its own."""

    def reset(self) -> None:
        """An episode begins."""

    def act(self, observation: Any) -> Any:
        """The env's action for the env's observation. It may also ask for `action_mask`."""
        raise NotImplementedError


class RandomActor(Actor):
    """Uniform among the allowed actions, or within the bounds. An open range counts as [-1, 1]."""

    def __init__(self, layout: ObservationLayout, actions: ActionLayout, seed: int) -> None:
        self.layout, self.actions, self.seed = layout, actions, seed
        self.decoder = decoder_for(actions)

    def reseed(self, seed: int) -> None:
        self.generator = Stream(seed, "evaluation actions").generator

    @contextmanager
    def playing(self, begin_step: Callable[[Any], Any]) -> Iterator[Act]:
        self.reseed(self.seed)
        with super().playing(begin_step) as act:
            yield act

    def act(self, rows: np.ndarray, envs: Any) -> np.ndarray:
        drawn = self.actions.random(self.generator, len(rows), self.layout.masks_in(rows))
        return self.decoder(torch.from_numpy(drawn)).numpy()


class ControllerActor(RandomActor):
    """As with a policy, actions are clipped to their bounds, and a share `epsilon` is random."""

    def __init__(
        self,
        layout: ObservationLayout,
        actions: ActionLayout,
        seed: int,
        make: Callable[[], Controller],
        epsilon: float,
    ) -> None:
        super().__init__(layout, actions, seed)
        self.make, self.epsilon = make, epsilon

    def start(self, count: int) -> None:
        self.controllers = [self.make() for _ in range(count)]
        self.as_given: list[Any] = []
        self.forget(slice(None))

    def forget(self, ended: Any) -> None:
        for controller in self._picked(ended):
            controller.reset()

    def see(self, observations: list[Any]) -> None:
        """Copies: an env may give its very state, which a controller may keep or write to."""
        is_masked = self.layout.is_masked
        self.as_given = [deepcopy(each[0] if is_masked else each) for each in observations]

    def act(self, rows: np.ndarray, envs: Any) -> np.ndarray:
        masks = self.layout.masks_in(rows)
        chosen = super().act(rows, envs)
        explores = self.generator.random(len(rows)) < self.epsilon
        observations = self.as_given or self._observations_in(rows)
        for index, controller in enumerate(self._picked(envs)):
            mask = None if masks is None else masks[index]
            keywords = {} if mask is None else {"action_mask": mask.copy()}
            action = controller.act(observations[index], **keywords)
            try:
                numbers = _numbers_of(action, self.actions, mask)
            except ValueError as error:
                raise RunError(
                    f"{type(controller).__name__}.act gave {reprlib.repr(action)}, which {error}"
                ) from None
            if not explores[index]:
                chosen[index] = numbers.reshape(self.actions.env_shape)
        return chosen

    def _picked(self, envs: Any) -> list[Controller]:
        return [self.controllers[index] for index in np.arange(len(self.controllers))[envs]]

    def _observations_in(self, rows: np.ndarray) -> list[Any]:
        plain, names = self.layout.plain, rows.dtype.names
        leaves = zip(
            plain.leaves, [rows[name] for name in names] if names else [rows], strict=False
        )
        parts = [part.astype(leaf.space.dtype) for leaf, part in leaves]
        return [plain.join(each) for each in zip(*parts, strict=True)]


def _numbers_of(action: Any, layout: ActionLayout, mask: np.ndarray | None) -> np.ndarray:
    """A flat vector in the env's units. An error's text goes on from "which"."""
    parts = layout.parts or [layout]
    try:
        each = [np.asarray(as_arrays(own)).ravel() for own in _leaves_in(action, layout.space)]
    except (KeyError, IndexError, TypeError, ValueError):
        each = []
    is_numeric = all(own.dtype.kind in "biuf" for own in each)
    if not is_numeric or [own.size for own in each] != [part.size for part in parts]:
        raise ValueError(f"is no action of {layout.space}")
    numbers = np.concatenate(each).astype(float)
    if not np.isfinite(numbers).all():
        raise ValueError("is not finite")
    is_choice = np.repeat([bool(part.counts) for part in parts], [part.size for part in parts])
    is_whole = np.repeat([part.env_dtype.kind != "f" for part in parts], [p.size for p in parts])
    fitted = np.clip(np.where(is_whole, numbers.round(), numbers), layout.low, layout.high)
    if (fitted != numbers)[is_choice].any():
        raise ValueError(f"is not among the choices of {layout.space}")
    if mask is not None:
        places = np.cumsum([0, *layout.counts[:-1]]) + (numbers - layout.low)[is_choice]
        if not mask[places.astype(int)].all():
            raise ValueError("the env's mask does not allow")
    return fitted


def _leaves_in(action: Any, space: Any) -> Iterator[Any]:
    if not hasattr(space, "spaces"):
        yield action
        return
    if len(action) != len(parts := space.spaces):
        raise KeyError
    for key, part in parts.items() if isinstance(parts, Mapping) else enumerate(parts):
        yield from _leaves_in(action[key], part)
