"""`data.*`: whether it fits the rest of a run, and reading it once for a command."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from rl_runner.algorithms.bc import BC
from rl_runner.algorithms.off_policy import OffPolicyAlgorithm
from rl_runner.config.data_settings import GIVEN_ARRAYS, DataSettings
from rl_runner.config.report_settings import is_a_loss
from rl_runner.config.train_config import TrainConfig
from rl_runner.data.dataset import Dataset
from rl_runner.datasets.digests import digest_of_data
from rl_runner.datasets.reading import read_dataset
from rl_runner.envs.making.given import GivenEnvs
from rl_runner.errors import InputError
from rl_runner.registry import AlgorithmSpec
from rl_runner.spaces import ActionKind, ActionLayout, ObservationLayout, space_to_data

_OF_TRAINING_ENVS = ("env_workers", "randomize")
_OF_ANY_ENV = (
    *("num_envs", "vectorized", "scenarios", "stop_at", "log_info", "success_key"),
    *("eval_episodes", "eval_deterministic", "eval_epsilon", "eval_max_steps", "env_kwargs"),
    *("agent_ids", "opponents"),
)
_FEWEST_STEPS = 2
_LATEST: dict[str, Dataset] = {}
"""A command looks at its data several times, and a sweep's jobs are forks of it."""


def require_a_use_for_data(config: TrainConfig, spec: AlgorithmSpec) -> None:
    kind, data = spec.algorithm, config.data_settings
    if data.path is None:
        if config.data:
            raise InputError(f"data.{next(iter(config.data))} needs data.path.")
        if kind.needs_data:
            raise InputError(f"{spec.name} learns from recorded steps. Name them: data.path=FILE.")
        if config.is_offline:
            raise InputError("total_timesteps must be at least 1, unless there is a data.path.")
        return
    if not issubclass(kind, OffPolicyAlgorithm):
        raise InputError(
            f"{spec.name} learns only from its own play, so it takes no data.path. Clone the data "
            f"with algo=bc, and start {spec.name} from that run with init_from=RUN."
        )
    if kind.reads_info:
        raise InputError(f"{spec.name} reads {kind.reads_info[0]} from info, which data lacks.")
    if not config.is_offline and (config.has_no_env or issubclass(kind, BC)):
        cause = "there is no env" if config.has_no_env else f"{spec.name} learns from data alone"
        raise InputError(
            f"total_timesteps counts env steps, and {cause}. Set total_timesteps=0, and the "
            "number of gradient steps with data.updates."
        )
    if not config.length:
        raise InputError("With total_timesteps=0 and data.updates=0 there is nothing to do.")
    if not kind.can_imitate and data.imitation != DataSettings.imitation:
        raise InputError(f"data.imitation has no effect on {spec.name}. Leave it out.")
    is_of_held_out = is_a_loss(config.best_by.removeprefix("-"))
    if is_of_held_out != config.has_no_env and config.best_by != TrainConfig.best_by:
        own = "held-out losses, as in -eval_action_error" if config.has_no_env else "its episodes"
        raise InputError(f"best_by={config.best_by}: this run is evaluated by {own}.")
    if config.is_offline:
        _require_nothing_for_envs(config)


def _require_nothing_for_envs(config: TrainConfig) -> None:
    names, plain = [*_OF_TRAINING_ENVS, *_OF_ANY_ENV * config.has_no_env], TrainConfig()
    unused = [name for name in names if getattr(config, name) != getattr(plain, name)]
    unused += ["env.training"] * bool(config.env_kwargs.get("training"))
    unused += ["data.share"] * (config.data_settings.share != DataSettings.share)
    if unused:
        cause = "the run has no env" if config.has_no_env else "total_timesteps is 0"
        raise InputError(f"{unused[0].replace('_kwargs', '.*')} has no effect, since {cause}.")


def dataset_for(
    config: TrainConfig,
    given: GivenEnvs,
    kinds: Collection[ActionKind],
    layouts: tuple[ObservationLayout, ActionLayout] | None = None,
) -> Dataset:
    settings, is_masked = config.data_settings, config.algo_kwargs.get("action_mask") is True
    if settings.path == GIVEN_ARRAYS:
        if given.data is None:
            raise InputError(
                "This run's data are arrays, which have to be passed in Python, as in "
                "rl_runner.load(RUN, data=...)."
            )
        arrays: Any = given.data
        return _usable(
            read_dataset(replace(settings, path=None), arrays, layouts, kinds, is_masked)
        )
    of_reading = replace(settings, updates=None, share=0, imitation=0)
    spaces = [space_to_data(each.space) for each in layouts] if layouts else sorted(kinds)
    if (key := repr((of_reading, digest_of_data(config, None), spaces, is_masked))) not in _LATEST:
        _LATEST.clear()
        _LATEST[key] = _usable(read_dataset(settings, None, layouts, kinds, is_masked))
    return _LATEST[key]


def forget_data() -> None:
    _LATEST.clear()


def require_rewards(dataset: Dataset, spec: AlgorithmSpec) -> None:
    if not (dataset.has_rewards or issubclass(spec.algorithm, BC)):
        raise InputError(
            f"{spec.name} learns from rewards, and the data has none. Name their column with "
            "data.reward, or clone the actions with algo=bc."
        )


def require_data_unchanged(dataset: Dataset | None, checkpoint: Mapping[str, Any]) -> None:
    if dataset is not None and dataset.digest != checkpoint["trainer"]["data"]:
        raise InputError(
            "data.path holds other steps than this run began with. Put the data back as it was, "
            "or start a new run from these weights: --config RUN/config.yaml init_from=RUN."
        )


def _usable(dataset: Dataset) -> Dataset:
    if dataset.valid.sum() < _FEWEST_STEPS:
        raise InputError("data.path holds only one step, which is too little to learn from.")
    return dataset
