"""Hydra's composition: groups, a preset and overrides in; the keys that they set out."""

import ast
import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from hydra import version
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.core.utils import setup_globals
from hydra.errors import HydraException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rl_runner.cli.hydra.arguments import key_of, parse_arguments
from rl_runner.cli.hydra.config_groups import CONF_DIR, GROUPS, group_options
from rl_runner.cli.hydra.hydra_internals import (
    ConfigLoaderImpl,
    Repository,
    create_config_search_path,
)
from rl_runner.cli.hydra.layering import (
    advice_on_presets,
    require_some_effect,
    shipped_algorithm,
    shipped_preset,
    with_both_lists_of_wrappers,
)
from rl_runner.config.hidden_settings import hand_on, secrets_in
from rl_runner.config.keys import merge, with_keys_as_meant
from rl_runner.config.limits import require_no_resolvers
from rl_runner.config.train_config import Origin, TrainConfig
from rl_runner.config.values import DEEPEST_NESTING, spelled_out
from rl_runner.config.yaml_files import read_config_file, read_yaml_text, resolve_interpolations
from rl_runner.errors import InputError, did_you_mean
from rl_runner.storage.folder import RunFolder
from rl_runner.storage.manifest import MANIFEST_NAME
from rl_runner.storage.paths import user_path
from rl_runner.storage.study_file import STUDY_NAME, WINNER_NAME
from rl_runner.storage.upgrade import upgraded_config
from rl_runner.system.imports import require_extra

# conf/config.yaml goes by this name, so that a config.yaml in the user's folder cannot hide it.
_PRIMARY = "rl_runner_config"
_PATH_KEYS = ("run_dir", "output_dir", "checkpoint", "init_from", "label")
_OWN_ALGORITHM = re.compile(r"""\+*algo=['"]?([\w./-]+)\\?:(\w+)['"]?""")


@dataclass(frozen=True)
class Request:
    """What one job was asked to do. `keys` holds only what a file or an override set."""

    mode: str
    keys: dict[str, Any]
    origin: Origin
    is_literal: bool = False
    """No value is an interpolation, so none follows another key."""
    advice: str = ""
    scenario: Mapping[str, str] = field(default_factory=dict)
    """Under -m: its values of the keys that vary, as they were typed."""

    def config(self) -> TrainConfig:
        return TrainConfig.from_keys(self.keys, self.origin)

    def require_only(self, *names: str) -> None:
        if others := [key for key in self.keys if key not in names]:
            raise InputError(f"mode={self.mode} takes {', '.join(names)}, and not {others[0]}.")

    def resumes_a_sweep(self) -> bool:
        return self.mode == "resume" and self._folder_has(MANIFEST_NAME)

    def resumes_a_study(self) -> bool:
        return self.mode == "resume" and self._folder_has(STUDY_NAME)

    def evaluates_a_sweep(self) -> bool:
        return self.mode == "eval" and (
            self._folder_has(MANIFEST_NAME) or self._folder_has(STUDY_NAME)
        )

    def _folder_has(self, name: str) -> bool:
        folder = self.keys.get("run_dir")
        return isinstance(folder, str) and (user_path(folder) / name).is_file()


def folders_in(value: object) -> list[Path]:
    """`run_dir`, where it may be a list."""
    return [
        user_path(str(each)).resolve() for each in (value if isinstance(value, list) else [value])
    ]


def section_in(keys: Mapping[str, Any], name: str) -> dict[str, Any]:
    if not isinstance(section := keys.get(name, {}), Mapping):
        raise InputError(f"{name} is a section, as in {name}.KEY=VALUE.")
    return dict(section)


class Composer(ConfigLoaderImpl):
    """Lets every key through without `+`. They are checked later, where the errors are better."""

    def __init__(
        self, config_dir: str | None, config_file: str | None, config_name: str | None
    ) -> None:
        search_path = create_config_search_path(f"file://{CONF_DIR}")
        if config_dir is not None:
            if not Path(config_dir).is_dir():
                raise InputError(f"--config-dir: there is no folder {config_dir}.")
            config_dir = str(Path(config_dir).resolve())
            for file in (f for group in GROUPS for f in Path(config_dir, group).glob("*.yaml")):
                with suppress(yaml.YAMLError):  # Hydra reports it, if the file is used
                    read_yaml_text(file)
            search_path.prepend("command-line", f"file://{config_dir}", SearchPathQuery("main"))
        super().__init__(search_path)
        self.repository: Repository = Repository(search_path)
        ConfigStore.instance().store(_PRIMARY, OmegaConf.load(CONF_DIR / "config.yaml"))
        setup_globals()
        self.arguments = (config_dir, config_file, config_name)
        self.config_dir, self.config_name = config_dir, config_name or _PRIMARY
        self.repeats_a_run = config_file is not None and _is_a_runs(Path(config_file))
        self.file_keys = None if config_file is None else _read_experiment(Path(config_file))

    def load_configuration(
        self, config_name: str | None, overrides: list[str], *args: Any, **kwargs: Any
    ) -> DictConfig:
        opened = [self._open(override) for override in overrides]
        return super().load_configuration(config_name, opened, *args, **kwargs)

    def compose(self, overrides: Sequence[str], run_mode: RunMode = RunMode.RUN) -> DictConfig:
        self._check_group_choices(overrides)
        if "mode=resume" in overrides:  # these are for the launcher that the sweep's folder names
            overrides = [w for w in overrides if not w.lstrip("+~").startswith("hydra.launcher.")]
        with hydra_errors_as_input_errors():
            return self.load_configuration(self.config_name, list(overrides), run_mode)

    def request(self, overrides: Sequence[str]) -> Request:
        modes = [word.partition("=")[2] for word in overrides if key_of(word) == "mode"]
        is_named_otherwise = bool(modes) and modes[-1] in set(group_options("mode")) - {"train"}
        if is_named_otherwise or (composed := self._compose_job(overrides)).get("mode") != "train":
            composed = self._compose_job([*overrides, "preset=none"])  # which is for a new run
        keys: Any = OmegaConf.to_container(composed)
        hydra = keys.pop("hydra")
        preset = self._preset_of(hydra)
        typed = [key_of(word) for word in overrides]
        name = str(section.get("name")) if isinstance(section := keys.get("algo"), dict) else ""
        if ":" in name and self.file_keys is None and keys.get("mode") == "train":
            keys, preset = self._under_its_base(name, overrides, keys, hydra)
        keys = merge(self.file_keys or {}, with_keys_as_meant(keys))
        shipped = self._shipped_keys(preset)
        keys = with_both_lists_of_wrappers(keys, shipped)
        is_literal = not re.search(r"\$\{(?!oc\.env:)", repr([keys, hydra["run"]["dir"]]))
        keys = resolve_interpolations(keys)
        hand_on(secrets_in(keys))
        for group in ("protocol", "preset"):
            if group in keys:
                raise InputError(
                    f"{group} is a group, chosen on the command line with {group}=NAME. "
                    "A file of that group must begin with the line `# @package _global_`."
                )
        if hydra["run"]["dir"] != ".":
            with hydra_errors_as_input_errors():
                keys.setdefault("run_dir", composed.hydra.run.dir)
        for key in _PATH_KEYS:
            if type(keys.get(key)) is int:  # a folder named after a job's number
                keys[key] = str(keys[key])
        mode, advice = keys.pop("mode", "train"), ""
        if mode == "train":
            require_some_effect(typed, keys)
            if self.file_keys is None and not preset and "preset" not in typed:
                advice = advice_on_presets(keys)
        passed_down = section_in((self.file_keys or {}) if self.repeats_a_run else shipped, "algo")
        if keys.get("data") and self.file_keys is None:  # on which TD3's noise may fall idle
            passed_down = shipped_algorithm(name) | passed_down
        inherited = {key: value for key, value in passed_down.items() if f"algo.{key}" not in typed}
        origin = Origin(preset, inherited, is_stored=self.repeats_a_run)
        return Request(mode, keys, origin, is_literal, advice)

    def _compose_job(self, overrides: Sequence[str]) -> DictConfig:
        """Without Hydra's own groups, unless a word or a file of the user's may name them."""
        is_packaged = self.config_dir is None and self.config_name == _PRIMARY
        self.repository.has_hydras_groups = not is_packaged or "hydra" in " ".join(overrides)
        try:
            return self.compose(overrides)
        finally:
            self.repository.has_hydras_groups = True

    def _under_its_base(
        self, name: str, overrides: Sequence[str], keys: dict[str, Any], hydra: dict[str, Any]
    ) -> tuple[dict[str, Any], str | None]:
        """A user's class takes its shipped base's files, but for the defaults that it sets."""
        from rl_runner.registry import own_defaults_of, shipped_base_of

        base, preset = shipped_base_of(name), self._preset_of(hydra)
        if base is None:
            return keys, preset
        words = [word for word in overrides if key_of(word) != "algo"]
        is_named = "preset" in map(key_of, words)
        if base == hydra["runtime"]["choices"].get("algo") and not is_named:
            keys = self._keys_of([*overrides, "preset=none"])[0]
        below, hydra = self._keys_of([f"algo={base}", *words, *[f"preset={preset}"] * bool(preset)])
        own = own_defaults_of(name)
        algo = {key: value for key, value in below["algo"].items() if key not in own}
        # Only `algo` differs in what was asked for. For the rest, a preset outranks the env's file.
        return below | {"algo": merge(algo, keys["algo"])}, self._preset_of(hydra)

    def _keys_of(self, overrides: Sequence[str]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Ours, and Hydra's own."""
        keys: Any = OmegaConf.to_container(self._compose_job(overrides))
        return keys, keys.pop("hydra")

    def _shipped_keys(self, preset: str | None) -> dict[str, Any]:
        is_users = self.config_dir and Path(self.config_dir, "preset", f"{preset}.yaml").exists()
        return {} if preset is None or is_users else shipped_preset(preset)

    def _preset_of(self, hydra: dict[str, Any]) -> str | None:
        preset = hydra["runtime"]["choices"].get("preset")
        exists = preset != "none" and preset in group_options("preset", self.config_dir)
        return preset if exists else None

    def _open(self, override: str) -> str:
        key = override.partition("=")[0].lstrip("+")
        if own := _OWN_ALGORITHM.fullmatch(override):
            return f"++algo.name='{own[1]}:{own[2]}'"
        if key in GROUPS:
            return override.lstrip("+")
        if re.match(r"~|hydra[./]", key) or self.repository.group_exists(key.partition("@")[0]):
            return override
        value = override.partition("=")[2]
        if key in _PATH_KEYS and re.fullmatch(r"[\w.+-]+", value) and value != "null":
            return f"++{key}='{value}'"  # a folder named 007 or 1e3 is not a number
        return "++" + override.lstrip("+")

    def _check_group_choices(self, overrides: Sequence[str]) -> None:
        for override in overrides:
            group, _, choice = override.lstrip("+").partition("=")
            if group == "hydra/launcher" and choice.startswith("submitit_"):
                require_extra(
                    "slurm", override, "submitit", "hydra_plugins.hydra_submitit_launcher"
                )
            if group in ("algo", "env") and self.file_keys is not None:
                key = "algo.name" if group == "algo" else "env.id"
                raise InputError(f"No group file applies to --config. Set {key}, not {group}.")
            if (
                group not in GROUPS
                or _OWN_ALGORITHM.fullmatch(override)
                or re.search(r"[,(\[{/'\"]", choice)
            ):
                continue
            options = group_options(group, self.config_dir)
            if choice not in options:
                advice = did_you_mean(choice.lower(), options, f"{group}=")
                if group == "algo":
                    advice += " One of your own is written algo=module:Class."
                if group == "env":
                    advice += " Any Gymnasium id works as env.id=ID."
                raise InputError(f"There is no {group} named {choice!r}. {advice}")


def _is_a_runs(file: Path) -> bool:
    """Or a study's winner's."""
    if file.name == WINNER_NAME:
        return file.with_name(STUDY_NAME).is_file()
    folder = RunFolder(file.parent)
    return file.name == folder.config_path.name and folder.record_path.is_file()


def _read_experiment(file: Path) -> dict[str, Any]:
    keys = read_config_file(file)
    if not _is_a_runs(file):
        return keys
    require_no_resolvers(keys, file)
    return spelled_out(upgraded_config(keys, file), (str, int, float, bool))


def _in_hydras_grammar(text: str) -> str:
    """A list, tuple or dict of Python's or JSON's. Empty for anything else."""

    def written(value: Any) -> str:
        if isinstance(value, dict):
            return "{" + ", ".join(f"{key}: {written(v)}" for key, v in value.items()) + "}"
        if isinstance(value, list | tuple):
            return f"[{','.join(map(written, value))}]"
        return json.dumps(value, ensure_ascii=False)

    for read in (ast.literal_eval, json.loads):
        with suppress(SyntaxError, TypeError, ValueError, MemoryError, RecursionError):
            if isinstance(value := read(text), dict | list | tuple):
                return written(value)
    return ""


@contextmanager
def hydra_errors_as_input_errors() -> Iterator[None]:
    try:
        yield
    except OverrideParseException as error:
        override = error.override.lstrip("+")
        key, _, value = override.partition("=")
        if rewritten := _in_hydras_grammar(value):
            raise InputError(
                f"{override!r} is Python's way to write it. On the command line it is "
                f"{shlex.quote(f'{key}={rewritten}')}"
            ) from None
        raise InputError(
            f"{override!r} cannot be read as an override. If the value is text with special "
            f"characters, quote it for the shell and again for Hydra: \"{key}='{value}'\""
        ) from None
    except RecursionError:
        raise InputError(
            f"A value is nested too deep: the limit is {DEEPEST_NESTING} levels."
        ) from None
    except UnicodeDecodeError:
        raise InputError("A file in --config-dir is not UTF-8 text. Save it as UTF-8.") from None
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        text = str(error).partition("\nConfig search path")[0].replace("'++", "'")
        cause = str(error.__cause__ or "").partition("\n")[0]
        raise InputError(f"{text.strip()}\n{cause}".strip()) from None


@contextmanager
def hydra_version_base() -> Iterator[None]:
    """Hydra keeps its compatibility level in a global, which may be another program's too."""
    state = version.VersionBase.instance()
    before = state.version_base
    version.setbase("1.3")
    try:
        yield
    finally:
        state.version_base = before


def load_config(*arguments: str) -> TrainConfig:
    """The config that the command line resolves from the same arguments."""
    from rl_runner.experiment.planning import with_fixed_defaults

    parsed = parse_arguments(arguments)
    with hydra_version_base():
        composer = Composer(parsed.config_dir, parsed.config, parsed.config_name)
        request = composer.request(parsed.overrides)
    return with_fixed_defaults(request.config())
