"""The whole policy: the env's observation in, the env's action out."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rl_runner.core.randomness import Stream
from rl_runner.core.tensors import Observations, cast_tensor, to_array, to_tensors
from rl_runner.models.modules import evaluating, is_shipped
from rl_runner.models.preprocessing import Preprocessor
from rl_runner.spaces import ActionLayout
from rl_runner.system.signatures import signature_of


class ActingNetwork(nn.Module):
    """A network that chooses actions, in the algorithms' units, from prepared observations."""

    def act(self, observations: Observations, noise: Tensor | None = None) -> Tensor:
        """The greedy actions, or with noise sampled ones.

        Unless `draw_noise` gives another kind, it is Gumbel noise for each discrete choice, and
        standard normal for each continuous number.
        """
        raise NotImplementedError

    def draw_noise(self, stream: Stream, batch_size: int) -> Tensor | None:
        """For a network that takes noise of its own kind."""
        return None

    remembered = 0
    """How many numbers it remembers from one step to the next."""

    def act_and_remember(
        self, observations: Observations, state: Tensor, noise: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """In place of `act`, for a network with a state. An episode starts from zeros."""
        raise NotImplementedError


class ActionDecoder(nn.Module):
    """Indices get their offset. [-1, 1] is stretched over the bounds, then clipped to them."""

    center: Tensor
    radius: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, layout: ActionLayout) -> None:
        super().__init__()
        self.shape = layout.space.shape or ()
        self.dtype = torch.from_numpy(np.zeros(0, layout.space.dtype)).dtype
        self.is_discrete = bool(layout.counts)
        self.is_identity = (
            layout.kind == "discrete" and layout.low[0] == 0 and self.dtype == torch.int64
        )
        bounds = {"low": layout.low, "high": layout.high}
        if not self.is_discrete:
            low = np.where(layout.bounded, layout.low.astype(float), -1)
            high = np.where(layout.bounded, layout.high.astype(float), 1)
            # With one bound, 0 may be so far outside that every sample is clipped to the same.
            center = np.clip((high + low) / 2, layout.low, layout.high)
            bounds |= {"center": center, "radius": (high - low) / 2}
            precision = np.float32 if self.dtype == torch.float32 else np.float64
            bounds = {name: values.astype(precision) for name, values in bounds.items()}
        for name, values in bounds.items():
            self.register_buffer(name, torch.tensor(values), persistent=False)

    def forward(self, actions: Tensor) -> Tensor:
        if self.is_identity:
            return actions  # indices, which an env cannot write to
        if self.is_discrete:
            actions = actions + self.low
        else:
            actions = torch.addcmul(self.center, actions, self.radius).clamp(self.low, self.high)
            if not self.dtype.is_floating_point:
                actions = actions.round()
        return actions.to(self.dtype).reshape(-1, *self.shape)


class MixedDecoder(nn.Module):
    """The parts in the env's units, side by side in a dtype that holds any of them."""

    is_identity = False

    def __init__(self, layouts: list[ActionLayout]) -> None:
        super().__init__()
        self.parts = nn.ModuleList(map(ActionDecoder, layouts))
        # Without their spaces, whose generators would look like state that a resume has lost.
        self.layouts: Any = [
            SimpleNamespace(size=p.size, shape=p.shape, dtype=p.dtype) for p in layouts
        ]

    def forward(self, actions: Tensor) -> Tensor:
        each = zip(self.parts, split_parts(actions, self.layouts), self.layouts, strict=True)
        return torch.cat(
            [part(own).reshape(-1, layout.size).double() for part, own, layout in each], dim=1
        )


def decoder_for(layout: ActionLayout) -> ActionDecoder | MixedDecoder:
    return MixedDecoder(layout.parts) if layout.parts else ActionDecoder(layout)


def split_parts(actions: Tensor, layouts: list[ActionLayout]) -> list[Tensor]:
    """Mixed actions as each part's own."""
    each = zip(actions.split([layout.size for layout in layouts], dim=1), layouts, strict=True)
    return [cast_tensor(own.reshape(-1, *layout.shape), layout.dtype) for own, layout in each]


@cache
def _takes_noise(act: Callable[..., Any]) -> bool:
    return len(signature_of(act).parameters) > 2  # beside self and the observations


class Policy(nn.Module):
    """All that evaluation and `predict` use."""

    def __init__(
        self, preprocessor: Preprocessor, network: ActingNetwork, actions: ActionLayout
    ) -> None:
        super().__init__()
        self.preprocessor = preprocessor
        self.network = network
        self.decoder = decoder_for(actions)
        self.action_layout = actions

    def forward(self, observations: Observations) -> Tensor:
        """The greedy action."""
        actions, _ = self.act(observations)
        return actions

    def act(
        self,
        observations: Observations,
        state: Tensor | None = None,
        noise: Tensor | None = None,
        explores: Tensor | None = None,
        random_actions: Tensor | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        """The env's actions, with what `draws` gave, and the next state."""
        observations = self.preprocessor(observations)
        if state is None:
            actions = self.network.act(observations, *(() if noise is None else (noise,)))
        else:
            actions, state = self.network.act_and_remember(observations, state, noise)
        if explores is not None and random_actions is not None:
            actions = torch.where(explores, random_actions, actions)
        return self.decoder(actions), state

    def first_state(self, count: int) -> np.ndarray | None:
        size = getattr(self.network, "remembered", 0)  # a user's network may be any module
        return np.zeros((count, size), np.float32) if size else None

    def draws(
        self,
        count: int,
        stream: Stream,
        deterministic: bool,
        epsilon: float = 0.0,
        masks: np.ndarray | None = None,
    ) -> tuple[np.ndarray | None, ...]:
        if deterministic and epsilon == 0:
            return ()
        noise = None if deterministic else self._draw_noise(stream, count)
        layout, explores = self.action_layout, stream.generator.random(count) < epsilon
        allowed = None if masks is None else masks[explores]
        random_actions = np.zeros((count, *layout.shape), layout.dtype)
        random_actions[explores] = layout.random(stream.generator, int(explores.sum()), allowed)
        explores = explores.reshape(count, *[1] * len(layout.shape))
        return None if noise is None else to_array(noise), explores, random_actions

    def _draw_noise(self, stream: Stream, count: int) -> Tensor | None:
        network = self.network  # a user's may be any module
        noise = network.draw_noise(stream, count) if hasattr(network, "draw_noise") else None
        act = network.act_and_remember if getattr(network, "remembered", 0) else network.act
        if noise is not None or is_shipped(act) or not _takes_noise(getattr(act, "__func__", act)):
            return noise
        parts = self.action_layout.parts or [self.action_layout]
        drawn = [(stream.gumbel if p.counts else stream.normal)(count, p.outputs) for p in parts]
        return torch.cat(drawn, dim=1)

    def choose(
        self, rows: np.ndarray, state: np.ndarray | None, stream: Stream, deterministic: bool = True
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """`act` for arrays. Call it inside `frozen`."""
        arrays = (rows, state, *self.draws(len(rows), stream, deterministic))
        actions, after = self.act(
            *(a if a is None else to_tensors(a, stream.device) for a in arrays)
        )
        return to_array(actions), None if after is None else to_array(after)

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Evaluation mode, without gradients."""
        with evaluating(self), torch.no_grad():
            yield
