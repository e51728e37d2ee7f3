"""All that a result rests on besides its config: found before a run, and followed through it."""

import os
import re
import sys
import time
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import filterfalse
from pathlib import Path
from typing import Any

from rl_runner.config.opponent_names import is_a_run
from rl_runner.config.train_config import AUTO, TrainConfig
from rl_runner.datasets.digests import digest_of_data
from rl_runner.envs.making.factory import recipe_for
from rl_runner.envs.making.given import NONE_GIVEN, GivenEnvs
from rl_runner.envs.making.scenario import PHASES, named_scenario, scenario_for
from rl_runner.errors import InputError
from rl_runner.registry import get_algorithm_spec
from rl_runner.storage.folder import RunFolder
from rl_runner.storage.sources import reads, user_code
from rl_runner.storage.sources.definitions import SCRIPT, Definitions, is_users_class, users_folders
from rl_runner.storage.sources.reads import ABSENT, file_digest, watch_files
from rl_runner.storage.sources.source_record import Sources, changed_sources
from rl_runner.storage.sources.user_code import digest_of, is_users, module_file, module_name
from rl_runner.system.credentials import is_secret
from rl_runner.system.imports import BEFORE_USERS_IMPORTS

_READ_OUTSIDE_PYTHON = (
    *(".arrow", ".db", ".feather", ".h5", ".hdf5", ".nc", ".parquet", ".sqlite"),
    *(".fmu", ".mjcf", ".onnx", ".sdf", ".urdf", ".xml"),
)
_INCLUDED = re.compile(r"""\bfile(?:name)?=["']([^"']+)""")
_SIMULATORS = {"gymnasium.envs.mujoco": "mujoco", "gymnasium.envs.box2d": "Box2D"}
_OF_THE_MACHINE = re.compile(
    r"^(SLURM|CUDA|XDG|PYTHON|MUJOCO|SDL|WANDB|MLFLOW)|(^|_)(KEY|APIKEY|TOKEN|SECRET|PASSWORD|"
    r"HOME|USER|HOST|HOSTNAME|ADDR|PORT|URL|URI|DISPLAY|RANK|THREADS|TMP|TMPDIR|PWD)(_|$)"
    r"|^(LD_LIBRARY_)?PATH$|(^|_)(OUT|OUTPUT|LOG|RUN|SAVE|CACHE)S?_?(DIR|PATH)$"
)
"""Variables that say where and as whom a program runs, or where it writes."""
_FIRST_VALUES: dict[tuple[int, str], str] = {}


def _may_import_users_modules() -> bool:
    """A notebook may. A script says so in its text, and our command line names each module."""
    script = module_file(SCRIPT)
    if script is None or not is_users(script):
        return getattr(sys.modules[SCRIPT], "__package__", None) != "rl_runner"
    return len(user_code.user_modules([SCRIPT])[0]) > 1


# As early as possible, for what a module reads as it is imported, but not for shipped envs alone.
BEFORE_USERS_IMPORTS.append(watch_files)
if _may_import_users_modules():
    watch_files()


class Survey:
    """The user's code behind a config and the objects that are passed with it, as it is now."""

    def __init__(
        self, config: TrainConfig, given: GivenEnvs = NONE_GIVEN, callbacks: Sequence[Any] = ()
    ) -> None:
        self.config, self.given, self.home = config, given, os.getcwd()
        keys = config.to_keys()
        self._settings = list(_texts_in([keys["env"], keys["algo"], keys["scenarios"]]))
        for run in filter(is_a_run, config.opponents):
            self._settings += [run, str(RunFolder(run).checkpoint("last"))]
        self.callbacks = {
            f"the callback {type(each).__name__}": each
            for each in callbacks
            if is_users_class(type(each))
        }
        self._roots = [
            *given.envs.items(),
            ("", [keys["env"], keys["algo"], keys["callbacks"], keys["scenarios"]]),
            ("", keys["opponents"]),
            *self.callbacks.items(),
        ]
        with suppress(InputError):  # a finished run is still known by its files
            if config.algo != AUTO:
                self._roots.append(("", get_algorithm_spec(config.algo).source))
            for phase in PHASES:  # which imports what registers the env
                recipe_for(scenario_for(config, phase), given)
            for name in filterfalse(is_a_run, config.opponents):
                get_algorithm_spec(name)
            for name in config.scenarios:
                recipe_for(named_scenario(config, name), given)
        self.definitions = self.definitions_now()
        self.first_values = {
            name: _first_value(owner, name, self.definitions.digests[name])
            for name, owner in self.definitions.numbers.items()
        }
        used = self.definitions.modules
        self.modules, self.packages = user_code.user_modules(used - {SCRIPT})
        self.packages |= {p for s, p in _SIMULATORS.items() if any(m.startswith(s) for m in used)}
        self.script = module_file(SCRIPT)
        self.readers = {*map(module_name, self.modules), *used & {SCRIPT}, *self.packages}
        if self.readers:
            reads.ENV_PACKAGES.update(self.packages)
            watch_files()

    def definitions_now(self) -> Definitions:
        definitions = Definitions()
        for name, root in self._roots:
            definitions.add(name, root)
        return definitions

    def files_to_copy(self) -> dict[str, Path]:
        is_script_used = SCRIPT in self.readers and is_users(self.script)
        files = self.modules | (user_code.user_modules([SCRIPT])[0] if is_script_used else {})
        return {place: file for place, file in files.items() if file.suffix == ".py"}

    def _outlines(self) -> Iterator[tuple[str, Path, user_code.Outline]]:
        for place, file in self.modules.items():
            with suppress(OSError):
                yield place, file, user_code.outline_in_use(module_name(place), file)

    def code_in_use(self) -> dict[str, str]:
        """A script that is also imported is judged by its definitions, like any script."""
        return {place: each.digest for place, file, each in self._outlines() if file != self.script}

    def sources(self, before: Sources) -> Sources:
        """As they are on disk, also for what an earlier run came upon only in its course."""
        read = (outline.uses.variables for _, _, outline in self._outlines())
        variables = self.definitions.variables.union(*read)
        packages = sorted({*self.packages, *before.get("packages", {})})
        versions = {name: user_code.package_version(name) for name in packages}
        files = {self.name_of(path): file_digest(path) for path in self.named_files()}
        weights = {n: file_digest(self.find(n, before)) for n in before.get("weights", {})}
        return {
            "code": code_on_disk([*self.code_in_use(), *before.get("code", {})], self.script),
            "files": files
            | {n: file_digest(self.find(n, before)) for n in before.get("files", {})},
            "definitions": dict(self.definitions.digests),
            "state": {n: d for n, d in self.first_values.items() if before.get("state", {}).get(n)},
            "packages": {name: version for name, version in versions.items() if version},
            "variables": {
                name: digest_of(ascii(os.environ.get(name)).encode())
                for name in sorted(variables)
                if not (_OF_THE_MACHINE.search(name.upper()) or is_secret(name, os.getenv(name)))
            },
            "weights": {name: digest for name, digest in weights.items() if digest != ABSENT},
            **({"data": self._data()} if self.config.data.get("path") else {}),
            "python": {sys.implementation.cache_tag: ""},
            "folder": {self.home: ""},
        }

    def _data(self) -> dict[str, str]:
        digest = digest_of_data(self.config, self.given.data)
        return {"data.path": digest} if digest else {}

    def name_of(self, path: str | Path) -> str:
        with suppress(ValueError):  # on another drive
            path = os.path.relpath(path, self.home)
        return Path(path).as_posix()

    def find(self, name: str, before: Sources) -> str:
        """The project may have moved, or the command be given in another folder."""
        was_absent = before.get("files", {}).get(name) == ABSENT
        others = [] if was_absent else [*users_folders(), *before.get("folder", {})]
        paths = [os.path.normpath(os.path.join(folder, name)) for folder in [self.home, *others]]
        return next(filter(os.path.exists, paths), paths[0])

    def named_files(self) -> set[str]:
        """For reads that are not reported: by a package, by C code, or before our import."""
        met = [text for text in self.definitions.texts if text.endswith(_READ_OUTSIDE_PYTHON)]
        paths = {os.path.join(self.home, os.path.expanduser(text)) for text in self._settings + met}
        for place, file, (_, uses) in self._outlines():
            texts = {text for text in uses.texts if text.endswith(_READ_OUTSIDE_PYTHON)}
            if file not in user_code.TEXTS_AT_IMPORT and module_name(place) in sys.modules:
                texts |= uses.texts_at_import
            paths |= {os.path.join(f, text) for f in (self.home, file.parent) for text in texts}
        return _with_included(path for path in paths if not path.endswith(".py"))


class SourceKeeper:
    """A sitting's `sources`. What the run writes or changes itself drops out as that shows."""

    def __init__(self, survey: Survey, before: Sources, parent: Path | None = None) -> None:
        reads.count_changes_from_here()
        self.survey, self.sources, self._started = survey, survey.sources(before), time.time()
        self._outputs = set(before.get("state", {}))
        self._only_named = set(map(survey.name_of, survey.named_files()))
        on_disk = changed_sources(before, self.sources | {"weights": {}})
        self.sources["weights"] = before.get("weights") or (
            {survey.name_of(parent): file_digest(str(parent))} if parent else {}
        )
        self.sources["state"] = dict(before.get("state", {}))
        self.late_modules: dict[str, Path] = {}
        """Those that were imported by a name that is computed."""
        self._take_in_traffic(None)
        self.edited = list(dict.fromkeys([*on_disk, *changed_sources(before, self.sources)]))

    def update(self, run: Path | None = None) -> None:
        now = self.survey.definitions_now().digests
        self._outputs |= {n for n, d in self.sources["definitions"].items() if now.get(n) != d}
        self._take_in_traffic(run)

    def _take_in_traffic(self, run: Path | None) -> None:
        survey, sources, files = self.survey, self.sources, self.sources["files"]
        sources["code"] |= survey.code_in_use()
        modules = set(map(str, survey.modules.values()))
        functions = survey.definitions.functions | {(file, reads.AT_IMPORT) for file in modules}
        for path, digest in reads.files_read(survey.readers, functions | {reads.WORKERS}).items():
            name = survey.name_of(path)
            if path in modules or not _is_data(path, name, survey.home):
                continue
            is_output = run and (Path(path).is_relative_to(run) or run.is_relative_to(path))
            is_scratch = not os.path.isfile(path) and file_digest(path) != digest
            if is_output or is_scratch:
                files.pop(name, None)
                reads.forget_file(path)
                continue
            self._only_named.discard(name)
            if name not in files or digest == ABSENT or os.path.getmtime(path) < self._started:
                files[name] = digest
            if path.endswith(".py") and digest != ABSENT:
                self.late_modules[name.replace("../", "").lstrip("/")] = Path(path)
        for name in self._only_named & files.keys():
            if file_digest(os.path.join(survey.home, name)) != files[name]:
                self._outputs.add(name)
        self._outputs |= {*map(survey.name_of, reads.outputs())} & files.keys()
        self._outputs |= reads.outputs() & sources["variables"].keys()
        for name in self._outputs:
            sources["state"].setdefault(name, survey.first_values.get(name, ""))
            for kind in ("files", "definitions", "variables"):
                sources[kind].pop(name, None)


def code_on_disk(places: Iterable[str], script: Path | None = None) -> dict[str, str]:
    files = {place: module_file(module_name(place)) for place in places}
    return {
        place: user_code.outline_of(file.read_bytes()).digest
        for place, file in files.items()
        if file is not None and file != script
    }


def _first_value(owner: Any, name: str, digest: str) -> str:
    """What a counter held before any run of this process had counted."""
    key = id(owner), name
    if key not in _FIRST_VALUES:
        with suppress(TypeError):  # a script's globals, which last
            weakref.finalize(owner, _FIRST_VALUES.pop, key, None)
    return _FIRST_VALUES.setdefault(key, digest)


def _is_data(path: str, name: str, home: str) -> bool:
    """Hidden files hold keys and caches, and the working folder's listing grows with each run."""
    is_hidden = any(part.startswith(".") and part != ".." for part in name.split("/"))
    return not (is_hidden or Path(home).is_relative_to(path))


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(item)


def _with_included(paths: Iterable[str]) -> set[str]:
    """Those that exist, and the parts that a robot's model among them names."""
    found, pending = set[str](), list(paths)
    while pending:
        path = os.path.normpath(pending.pop())
        if path not in found and os.path.isfile(path) and is_users(path):
            found.add(path)
            if path.endswith((".xml", ".mjcf", ".urdf")):
                parts = _INCLUDED.findall(Path(path).read_text("latin-1"))
                pending += [os.path.join(os.path.dirname(path), part) for part in parts]
    return found
