"""Every use of Hydra's private names, each with its reason. Look here when a new Hydra breaks.

`@hydra.main`, the public way in, makes folders before a config is checked, exits by itself, and
takes no flag or file of ours.
"""

import copy
from argparse import ArgumentParser
from typing import Any

# A launcher runs the user's hydra.callbacks only if it is handed this.
from hydra._internal.callbacks import Callbacks

# Launchers compose each job again through the loader, so ours has to be one of these.
from hydra._internal.config_loader_impl import ConfigLoaderImpl

# Where the loader finds its files. Ours spares it two thirds of its work.
from hydra._internal.config_repository import ConfigRepository

# Its order of combinations is the one that Hydra's users know.
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper

# It serves --cfg, --info and shell completion, and runs a sweeper plugin.
from hydra._internal.hydra import Hydra

# Hydra's own flags, and the search path in which its plugins' configs are found.
from hydra._internal.utils import create_config_search_path
from hydra._internal.utils import get_args_parser as hydras_parser

__all__ = [
    "BasicSweeper",
    "Callbacks",
    "ConfigLoaderImpl",
    "Hydra",
    "Repository",
    "create_config_search_path",
    "get_args_parser",
    "give_backend",
]


class Repository(ConfigRepository):
    """It keeps no file, so one that was edited is read as it is now."""

    has_hydras_groups = True
    """Its launcher, sweeper, logging and help, which say nothing about a job."""

    def __deepcopy__(self, memo: Any) -> "Repository":
        """Each composition copies it, and a deep copy would take in every plugin's config."""
        return copy.copy(self)

    def load_config(self, config_path: str) -> Any:
        loaded: Any = super().load_config(config_path)
        if loaded is not None and not self.has_hydras_groups:
            loaded.defaults_list = [
                default
                for default in loaded.defaults_list
                if "hydra/" not in f"{config_path} {getattr(default, 'group', '')}"
            ]
        return loaded


def get_args_parser() -> ArgumentParser:
    """One of Hydra's help texts is an object that makes its text on demand. From Python 3.14 on,
    argparse checks each as it is added, and refuses that one, so the check is hidden meanwhile.
    """
    parsers: Any = ArgumentParser  # it inherits the check
    parsers._check_help = lambda *_: None
    try:
        return hydras_parser()
    finally:
        del parsers._check_help


def give_backend(joblib_launcher: Any, backend: Any) -> None:
    """The launcher has no setting for this: it writes `loky` into the arguments that it keeps."""

    class WithOurBackend(dict[str, Any]):
        def __setitem__(self, key: str, value: Any) -> None:
            super().__setitem__(key, backend if key == "backend" else value)

    joblib_launcher.joblib = WithOurBackend(joblib_launcher.joblib)
