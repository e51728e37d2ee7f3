"""`init_from`: the trained weights that a new run starts from."""

import re
from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from rl_runner.algorithms.base import Algorithm
from rl_runner.algorithms.bc import BCSettings
from rl_runner.algorithms.settings import AlgorithmSettings
from rl_runner.config.keys import differences
from rl_runner.config.train_config import TrainConfig
from rl_runner.errors import InputError
from rl_runner.experiment.checks.probing import Probe, shapes_of
from rl_runner.spaces import space_to_data
from rl_runner.storage.checkpoints import find_checkpoint, read_checkpoint
from rl_runner.storage.folder import RunFolder, has_a_checkpoint
from rl_runner.storage.paths import user_path

_SHAPING = (
    "hidden_sizes",
    "critic_hidden_sizes",
    "n_critics",
    "n_quantiles",
    "n_atoms",
    "actor_arch",
    "critic_arch",
    "actor_type",
    "critic_type",
    "layer_norm",
    "encoder",
    "dueling",
    "recurrent",
    "recurrent_size",
)
_NOT_CLONED = re.compile(r"^network\.critic\.|\.log_std$")
_SCALING = ("gamma", "normalize_rewards", "robust_scaling")


@dataclass(frozen=True)
class Parent:
    path: Path
    global_step: int
    env: Probe
    settings: dict[str, Any]
    policy: dict[str, Tensor]
    parts: dict[str, Any]
    """The algorithm's saved attributes. best.pt has none."""
    picker: dict[str, Any]
    """What its picker had learned, which is the scale of rewards."""

    def record(self) -> dict[str, Any]:
        return {"checkpoint": str(self.path), "global_step": self.global_step}

    def pass_on(self, algorithm: Algorithm, env: Probe) -> None:
        """Networks and learned tensors. Optimisers, counters and schedules start afresh."""
        self._require_same_meaning(algorithm, env)
        policy, acting = algorithm.policy, algorithm.policy.network
        parts = dict(_learning_parts(algorithm, self.parts))
        within = list(acting.modules())
        others = [part for part, _ in parts.values() if not any(part is own for own in within)]
        twins = [(part, own) for part in others for own in within if _is_copy_of(part, own)]
        saved = self.policy
        if is_a_clone(self.settings):
            saved = saved | {k: v for k, v in policy.state_dict().items() if _NOT_CLONED.search(k)}
        self._load("policy", policy, saved, algorithm)
        for twin, original in twins:  # a target network, for which the checkpoint may have nothing
            twin.load_state_dict(original.state_dict())
        for name, (part, state) in parts.items():
            if state is not None and part is not acting:
                self._load(name, part, state, algorithm)
        algorithm.preprocessor.meet_new_envs()

    def _require_same_meaning(self, algorithm: Algorithm, env: Probe) -> None:
        for name, theirs, ours in (
            ("observation", self.env.observations.space, env.observations.space),
            ("action", self.env.actions.space, env.actions.space),
        ):
            if shapes_of(theirs) != shapes_of(ours):
                raise InputError(
                    f"init_from: {self.path} was trained with the {name} space {theirs}, and this "
                    f"env has {ours}. Their bounds may differ, but not their shapes."
                )
        theirs, ours = (space_to_data(each.actions.space) for each in (self.env, env))
        if self.env.is_of_data and theirs != ours:
            raise InputError(
                f"init_from: the actions of {self.path} span {self.env.actions.space}, and this "
                f"run's {env.actions.space}, so the same weights would act otherwise. Give both "
                "runs the same env.id, from which they then take their bounds."
            )
        if changes := self._changes(algorithm, algorithm.settings.meaning_of_weights):
            raise InputError(
                f"init_from: the weights in {self.path} would mean something else under {changes}. "
                "Use the values that they were trained with."
            )

    def _load(self, name: str, part: Any, saved: Any, algorithm: Algorithm) -> None:
        built = part.state_dict() if isinstance(part, nn.Module) else {"": part.detach()}
        saved = saved if isinstance(saved, Mapping) else {"": saved}
        for key in {**built, **saved}:
            theirs, ours = (_describe(side.get(key)) for side in (saved, built))
            if theirs != ours:
                changes = self._changes(algorithm, _SHAPING)
                raise InputError(
                    f"init_from: {f'{name}.{key}'.rstrip('.')} is {theirs} in {self.path}, and "
                    f"{ours} in this run. That run was of algo={self.settings['name']}."
                    + f" The two differ in {changes}." * bool(changes)
                    + " Its best.pt holds only the policy." * (name != "policy")
                )
        if isinstance(part, nn.Module):
            part.load_state_dict(saved)
        else:
            built[""].copy_(saved[""])

    def _changes(self, algorithm: Algorithm, names: tuple[str, ...]) -> str:
        own = algorithm.settings.to_mapping()
        shared = [name for name in names if name in own and name in self.settings]
        changes = differences({n: self.settings[n] for n in shared}, {n: own[n] for n in shared})
        return ", ".join(f"algo.{name} ({change})" for name, change in changes.items())


def read_parent(config: TrainConfig) -> Parent | None:
    """None also for a run that has a checkpoint of its own: its parent may be gone by then."""
    if config.init_from is None or has_a_checkpoint(config):
        return None
    path = user_path(config.init_from).absolute()
    if not path.exists():
        raise InputError(f"init_from: there is no run folder or checkpoint {config.init_from}.")
    path = find_checkpoint(path) if path.is_dir() else path
    checkpoint = read_checkpoint(path)
    trainer = checkpoint.get("trainer", {"algorithm": {}, "picker": {}})
    # Copies, so that nothing keeps the file with its replay buffer mapped.
    state = deepcopy(
        (checkpoint["policy"], trainer["algorithm"], {"scaler": trainer["picker"].get("scaler")})
    )
    env, settings = Probe.from_checkpoint(checkpoint), checkpoint["config"]["algo"]
    _require_same_columns(config, checkpoint["config"]["data"])
    return Parent(path, checkpoint["global_step"], env, settings, *state)


def keys_of_parent(config: TrainConfig) -> dict[str, Any]:
    """Its config, if it has one. Once it is gone, a run that has begun has what it took itself."""
    if config.init_from is None:
        return {}
    path = user_path(config.init_from)
    if not path.exists() and config.run_dir is not None and has_a_checkpoint(config):
        path = user_path(config.run_dir)
    if path.is_dir() and (folder := RunFolder(path)).config_path.is_file():
        return folder.read_config().to_keys()  # which is quicker than a checkpoint with its replay
    if not path.exists():  # which planning refuses
        return {}
    return read_checkpoint(find_checkpoint(path) if path.is_dir() else path)["config"]


def spaces_handed_down(config: TrainConfig, parent: Parent | None) -> Probe | None:
    """A run without an env takes its parent's, since other data would span other actions."""
    if parent is None and config.init_from is not None:
        return Probe.from_checkpoint(read_checkpoint(find_checkpoint(config.run_dir)))
    return None if parent is None else parent.env


def _require_same_columns(config: TrainConfig, theirs: Mapping[str, Any]) -> None:
    for key in ("observation", "action"):
        before, now = (list(each.get(key, ())) for each in (theirs, config.data))
        if before != now and sorted(before) == sorted(now):
            raise InputError(f"init_from: its data.{key} is {before}, and {now} is another order.")


def settings_to_keep(
    settings: type[AlgorithmSettings], parent: Mapping[str, Any]
) -> dict[str, Any]:
    """The parent's values without which its weights would not fit, or mean something else."""
    names = {*_SHAPING, *_SCALING, *settings.meaning_of_weights} & parent.keys()
    if is_a_clone(parent):
        names = names - BCSettings.refused.keys() | {"log_std_init"}
    return {item.name: parent[item.name] for item in fields(settings) if item.name in names}


def is_a_clone(settings: Mapping[str, Any]) -> bool:
    """By its keys, since a user's subclass may no longer be there to import."""
    return "log_std_init" in settings and "n_step" in settings


def _learning_parts(holder: Any, saved: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each module and learned tensor by its name, with what was saved under that name."""
    if isinstance(holder, Algorithm):
        holder = {name: part for name, part in vars(holder).items() if not name.startswith("_")}
    saved = dict(enumerate(saved)) if isinstance(saved, list) else saved
    for key, part in holder.items() if isinstance(holder, dict) else enumerate(holder):
        state = saved.get(key) if isinstance(saved, Mapping) else None
        if isinstance(part, nn.Module) or (isinstance(part, Tensor) and part.requires_grad):
            yield f"{prefix}{key}", (part, state)
        elif isinstance(part, dict | list | tuple):
            yield from _learning_parts(part, state, f"{prefix}{key}.")


def _is_copy_of(part: Any, network: nn.Module) -> bool:
    if type(part) is not type(network):
        return False
    one, other = part.state_dict(), network.state_dict()
    return one.keys() == other.keys() and all(one[key].equal(other[key]) for key in one)


def _describe(tensor: Any) -> str:
    return f"of the shape {list(tensor.shape)}" if isinstance(tensor, Tensor) else "absent"
