"""Which launcher a sweep resumes with. Its sweep.json may be somebody else's."""

import re
import shlex
from pathlib import Path

from rl_runner.cli.hydra.arguments import key_of
from rl_runner.errors import InputError

# Resources and limits only. Other keys name classes, programs, folders or lines of shell.
_PLAIN_KEYS = re.compile(
    r"n_jobs|verbose|timeout|pre_dispatch|batch_size|prefer|require|backend|max_nbytes|mmap_mode"
    r"|timeout_min|nodes|name|partition|qos|account|comment|constraint|exclude|gres|mem_gb"
    r"|(cpus|gpus|tasks|mem)_per_(task|node|gpu|cpu)|signal_delay_s|max_num_timeout"
    r"|array_parallelism|stderr_to_stdout"
    r"|additional_parameters\.(no_requeue|requeue|mail[_-]type|nice|nodelist|reservation|exclusive)"
)
_PLAIN_VALUE = re.compile(r"[\w.,:+*/@&|\[\]'\" -]*")


def launcher_to_resume(stored: list[str], file: Path, given: list[str]) -> list[str]:
    """The overrides that are `stored` in the file, under those that are `given` now."""
    keys = set(map(key_of, given))
    if "hydra/launcher" in keys:
        return given
    kept = [word for word in stored if key_of(word) not in keys]
    if unsafe := [word for word in kept if not _is_plain(word)]:
        raise InputError(
            f"{file} holds launcher settings that could run code, and nothing "
            f"stored is run: {shlex.join(map(_printable, unsafe))}\n"
            "If they are your own, add them to this command. Or choose a launcher afresh, such as "
            "hydra/launcher=joblib."
        )
    return [*kept, *given]


def _is_plain(word: str) -> bool:
    key, value = key_of(word), word.partition("=")[2]
    if key == "hydra/launcher":
        return bool(re.fullmatch(r"[\w-]+", value))
    setting = key.removeprefix("hydra.launcher.")
    return bool(setting != key and _PLAIN_KEYS.fullmatch(setting) and _PLAIN_VALUE.fullmatch(value))


def _printable(word: str) -> str:
    return word if word.isprintable() else ascii(word)
