"""Whether `data.path` has changed, without reading the steps in it."""

from typing import Any

from rl_runner.config.data_settings import GIVEN_ARRAYS
from rl_runner.config.train_config import TrainConfig
from rl_runner.storage.paths import user_path
from rl_runner.storage.sources.reads import file_digest
from rl_runner.storage.sources.user_code import digest_of


def digest_of_data(config: TrainConfig, arrays: Any) -> str:
    """Empty for arrays that are not at hand."""
    if config.data["path"] == GIVEN_ARRAYS:
        import joblib  # which is slow to load

        return "" if arrays is None else str(joblib.hash(arrays))
    path = user_path(config.data["path"])
    beside = (path.with_suffix(kind) for kind in (".about.yaml", ".arrays.npz"))
    files = sorted(path.rglob("*")) if path.is_dir() else [path, *beside]
    return digest_of(repr([file_digest(str(file)) for file in files]).encode())
