"""From the data.* keys, or from arrays, to a `Dataset`."""

import hashlib
import math
from collections.abc import Collection, Mapping
from contextlib import closing
from typing import Any

import numpy as np

from rl_runner.config.data_settings import DataSettings
from rl_runner.data.dataset import Dataset
from rl_runner.datasets.actions import encode_by_values, settled_choice
from rl_runner.datasets.checking import Checker
from rl_runner.datasets.episodes import arrange, counted
from rl_runner.datasets.source import Source, spans
from rl_runner.datasets.sources.finding import source_for
from rl_runner.datasets.table import Table
from rl_runner.errors import InputError
from rl_runner.spaces import ActionKind, ActionLayout, ObservationLayout

_BYTES_OF_A_REWARD_AND_FLAGS = 7


def read_dataset(
    settings: DataSettings,
    arrays: Mapping[str, Any] | None = None,
    layouts: tuple[ObservationLayout, ActionLayout] | None = None,
    kinds: Collection[ActionKind] = ("discrete", "bounded"),
    is_masked: bool = False,
) -> Dataset:
    """The data is checked against `layouts`, which are an env's.

    Without them the spaces are the source's own, with its masks if `is_masked`, or else they
    come from the values, as one of the `kinds` of action that the algorithm takes.
    """
    source = source_for(settings, arrays, layouts, layouts[0].is_masked if layouts else is_masked)
    with closing(source.chunks):
        are_choices = settled_choice(source, settings.discrete, kinds)
        table, checker = Table(source.name, source.rows, _row_bytes(source)), Checker(source)
        for chunk in source.chunks:
            table.append(chunk.place, **checker.columns_of(chunk))
    table.trim()
    if not table.rows or not table.columns["acts"].any():
        raise InputError(f"{source.name} has no steps.")
    actions = source.actions or encode_by_values(source, table, are_choices)
    arrange(source, table)
    columns = table.columns
    return Dataset(
        source.observations,
        actions,
        observations=columns["observations"],
        actions=columns["actions"],
        rewards=columns["rewards"],
        terminated=columns["terminated"],
        truncated=columns["truncated"],
        valid=columns["acts"],
        has_rewards=source.has_rewards,
        digest=_digest(columns, actions, source.has_rewards),
        account=(*_summary(source, columns), *source.notes, *checker.notes()),
        observation_names=source.observation_names,
        action_names=source.action_names,
    )


def _row_bytes(source: Source) -> int:
    observed = math.prod(source.observations.shape) * source.observations.dtype.itemsize
    acted = source.action_size * (source.actions.dtype.itemsize if source.actions else 4)
    return observed + acted + _BYTES_OF_A_REWARD_AND_FLAGS


def _digest(columns: Mapping[str, np.ndarray], actions: ActionLayout, has_rewards: bool) -> str:
    """With the bounds, since actions that are all doubled have the same values in [-1, 1]."""
    digest = hashlib.sha256(f"{len(columns['acts'])} {has_rewards}".encode())
    for values in actions.low.astype(float) + 0, actions.high.astype(float) + 0, *columns.values():
        digest.update(values.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def _summary(source: Source, columns: Mapping[str, np.ndarray]) -> list[str]:
    finals = np.flatnonzero(~columns["acts"])
    episodes, terminations = len(finals), np.count_nonzero(columns["terminated"])
    found = (
        f"The data has {counted(episodes, 'episode')} and "
        f"{counted(len(columns['acts']) - episodes, 'step')}: {terminations:,} ended by "
        f"termination, and {episodes - terminations:,} by a time limit."
    )
    if not source.has_rewards:
        return [found, "It has no rewards."]
    returns = np.zeros(episodes)
    for rows in spans(len(columns["acts"])):
        owners = np.searchsorted(finals, np.arange(rows.start, rows.stop))
        sums = np.bincount(owners - owners[0], columns["rewards"][rows])
        returns[owners[0] : owners[-1] + 1] += sums
    return [
        found,
        f"Its mean return is {returns.mean():.6g}, from {returns.min():.6g} to "
        f"{returns.max():.6g}.",
    ]
