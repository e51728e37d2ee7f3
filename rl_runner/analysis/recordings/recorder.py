"""A recording's files. None has its name before all the steps are written."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain, count, islice
from pathlib import Path
from typing import Any, BinaryIO
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import yaml

from rl_runner.analysis.recordings.steps import Steps
from rl_runner.config.train_config import TrainConfig
from rl_runner.config.yaml_files import config_to_yaml
from rl_runner.envs.making.scenario import scenario_for
from rl_runner.errors import InputError
from rl_runner.evaluation.witnesses import Transition, Witness
from rl_runner.spaces import MASK_KEY, ActionLayout, ObservationLayout, space_to_data
from rl_runner.storage.atomic import atomic_writer
from rl_runner.storage.paths import make_folder, user_path
from rl_runner.system.credentials import without_secrets

FORMAT = 1
_CELLS_AT_ONCE = 20_000


class Recorder(Witness):
    def __init__(
        self, path: Path, config: TrainConfig, actions: ActionLayout, scenario: str | None = None
    ) -> None:
        self.path, self.config, self.actions, self.scenario = path, config, actions, scenario
        self.steps: Steps | None = None
        self.others: dict[str, Recorder] = {}
        """By scenario."""

    def start(self, layout: ObservationLayout) -> None:
        if self.steps is not None:
            self.steps.spool.close()
        self.steps = Steps(layout, self.actions, self.path.parent)
        self._lives, self._numbers = dict[Any, tuple[int, int]](), count()

    def see(self, transition: Transition) -> None:
        assert self.steps is not None
        self.steps.add(transition if transition.agent is None else self._in_its_life(transition))

    def _in_its_life(self, step: Transition) -> Transition:
        """From where an agent joins to where it leaves, its steps are an episode of their own."""
        who = step.episode, step.agent
        is_new = who not in self._lives
        number, first = (next(self._numbers), step.step) if is_new else self._lives.pop(who)
        if not step.is_last:
            self._lives[who] = number, first
        info = {**step.info, "agent": step.agent, "team_episode": step.episode}
        return step._replace(episode=number, step=step.step - first, info=info)

    def of_scenario(self, name: str) -> "Recorder":
        path = self.path.with_stem(f"{self.path.stem}-{name}")
        self.others[name] = Recorder(path, self.config, self.actions, name)
        return self.others[name]

    def close(self) -> None:
        if self.steps is not None:
            self.steps.spool.close()
        for other in self.others.values():
            other.close()

    def write(self, title: str, warn: Callable[[str], None]) -> None:
        from rl_runner.analysis.recordings.figure import draw_episodes  # Matplotlib loads slowly

        for name, other in self.others.items():
            other.write(f"{title}, scenario {name}", warn)
        assert self.steps is not None
        steps, arrays = self.steps, self.path.with_suffix(".arrays.npz")
        has_arrays = not all(part.columns for part in (*steps.observed, *steps.chosen))
        with ExitStack() as files:  # they get their names in the opposite order

            def opened(path: Path) -> BinaryIO:
                return files.enter_context(atomic_writer(path))

            _write_table(opened(self.path), steps)
            about = self._description(steps, arrays.name if has_arrays else None)
            opened(self.path.with_suffix(".about.yaml")).write(about.encode())
            if has_arrays:
                _write_arrays(opened(arrays), steps)
            opened(self.path.with_suffix(".png")).write(draw_episodes(steps, title))
            for earlier in self.path, arrays:  # an old table must not stand beside new arrays
                earlier.unlink(missing_ok=True)
        for name, reason in steps.info.left_out.items():
            warn(f"{self.path.name} leaves out {name}, since {reason}.")

    def _description(self, steps: Steps, arrays: str | None) -> str:
        """All that a program needs to get the env's transitions back."""
        observed, info = [part.described() for part in steps.observed], steps.info
        mask = observed.pop() if steps.layout.is_masked else None
        about = {
            "format": FORMAT,
            "episodes": len(steps.episodes),
            "steps": sum(outcome.length for outcome in steps.episodes.values()),
            "cut_episodes": sorted(n for n, outcome in steps.episodes.items() if outcome.is_cut),
            "arrays_file": arrays,
            "observation": observed,
            MASK_KEY: mask,
            "action": [part.described() for part in steps.chosen],
            "text_columns": sorted(info.names[number] for number in info.with_text),
            "left_out": info.left_out,
            "observation_space": space_to_data(steps.layout.space),
            "action_space": space_to_data(self.actions.space),
            "scenario": self.scenario,
            "scenarios": {name: other.path.name for name, other in self.others.items()},
            "config": yaml.safe_load(config_to_yaml(self.config.to_keys())),
        }
        return yaml.safe_dump(about, sort_keys=False, allow_unicode=True, default_flow_style=None)


@contextmanager
def recording(
    path: str | Path | None,
    config: TrainConfig,
    actions: ActionLayout,
    warn: Callable[[str], None],
    details: str = "",
) -> Iterator[Recorder | None]:
    """The witness for one evaluation, or None without a path. If that fails, nothing is written."""
    if path is None:
        yield None
        return
    recorder = Recorder(_checked(path), config, actions)
    try:
        yield recorder
        env = scenario_for(config, "evaluation").id
        recorder.write(without_secrets(f"{config.algo} on {env} {details}".strip()), warn)
    finally:
        recorder.close()


def _checked(path: Any) -> Path:
    if not isinstance(path, str | Path) or Path(path).suffix != ".csv" or Path(path).is_dir():
        raise InputError(f"record must name a CSV file, such as 'steps.csv', not {path!r}.")
    path = user_path(path)
    return make_folder(path.parent, "record") / path.name


def _write_table(file: BinaryIO, steps: Steps) -> None:
    from rl_runner.analysis.formats import csv_text  # it loads SciPy, which training does without

    header = steps.header()
    rows = chain([header], steps.rows(sorted(steps.episodes)))
    while some := list(islice(rows, 1 + _CELLS_AT_ONCE // len(header))):
        file.write(csv_text(some).encode())


def _write_arrays(file: BinaryIO, steps: Steps) -> None:
    """As `numpy.savez_compressed` would, which needs each array whole."""
    large = [(part, 1) for part in steps.observed] + [(part, 0) for part in steps.chosen]
    large = [(part, more) for part, more in large if not part.columns]
    with ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        for episode, outcome in sorted(steps.episodes.items()):
            for part, more in large:
                first, length = steps.spool.arrays(episode, 0)[part.name], outcome.length + more
                shape = (length, *first.shape)
                header = {"descr": first.dtype.str, "fortran_order": False, "shape": shape}
                name = f"{part.name}-episode{episode}.npy"
                with archive.open(name, "w", force_zip64=True) as member:
                    np.lib.format.write_array_header_1_0(member, header)
                    for step in range(length):
                        member.write(steps.spool.arrays(episode, step)[part.name].tobytes())
