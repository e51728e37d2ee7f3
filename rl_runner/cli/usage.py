"""`--help`. Without an algorithm it imports nothing heavy."""

import textwrap
from collections.abc import Mapping
from dataclasses import MISSING
from typing import Any

from rl_runner.cli.hydra.config_groups import group_options
from rl_runner.config.data_settings import DataSettings
from rl_runner.config.report_settings import ReportSettings
from rl_runner.config.search_space import TuneSettings
from rl_runner.config.settings import Settings
from rl_runner.config.train_config import TrainConfig, top_level_keys

_INTRODUCTION = """\
usage: python -m rl_runner [MODE] [algo=NAME] env=NAME [KEY=VALUE ...] [-m] [--config FILE]

  python -m rl_runner env.id=my_envs:Kiln      algo=auto, with settings that follow from the env
  python -m rl_runner algo=td3 env=pendulum
  python -m rl_runner algo=ppo env.id=my_envs:Maze env.size=9 env.evaluation.size=13
  python -m rl_runner -m algo=td3,sac env=pendulum seed=1,2,3
  python -m rl_runner -m algo=sac,my_method:MySAC env=pendulum seed=1,2,3
  python -m rl_runner -m algo=sac,random,my_rules:Thermostat env.id=my_envs:Room seed=1,2,3
  python -m rl_runner algo=bc data.path=logs.csv 'data.observation=[temp]' 'data.action=[power]'
  python -m rl_runner watch run_dir=outputs    from another terminal
  python -m rl_runner stop run_dir=outputs/RUN
  python -m rl_runner eval run_dir=outputs/RUN checkpoint=best eval_episodes=100
  python -m rl_runner resume run_dir=outputs/RUN
  python -m rl_runner tune algo=td3 env=pendulum seed=1,2,3 tune.trials=40
  python -m rl_runner list run_dir=outputs
  python -m rl_runner algo=td3 --help          an algorithm's settings
"""

_KEYS_OF_MODES = """\
  preset=none        leave out the settings that are tuned for this algorithm and env
  preset=paper       the algorithm's published settings, on any env
  checkpoint=last    for the modes that read a run: last, best, a kept step or a file
  video=false        for mode=eval: true films the episodes
  record=false       for mode=eval: true writes every step to a CSV file, with a figure
  export_format=onnx for mode=export: onnx, pt2 for torch.export, or c for a C header
"""

_FLAGS = """\
flags:
  -m                 run every combination of comma-separated values
  --config FILE      a whole experiment in one YAML file, such as a run's config.yaml
  --config-dir DIR   a folder with your own algo/, env/, preset/ or protocol/ files
  --cfg job          print the resolved config, and run nothing
  --hydra-help       Hydra's other flags
"""


def usage(config_dir: str | None = None) -> str:
    groups = [
        textwrap.fill(
            " ".join(group_options(group, config_dir)),
            width=100,
            initial_indent=f"{group + ':':10}",
            subsequent_indent=" " * 10,
        )
        for group in ("algo", "env", "mode", "protocol")
    ]
    defaults = TrainConfig().to_mapping()
    keys = settings_table(TrainConfig, {name: defaults[name] for name in top_level_keys()})
    sections = (DataSettings, TuneSettings, ReportSettings)
    others = [settings_table(each, each().to_mapping()) for each in sections]
    return "\n".join(
        [_INTRODUCTION, *groups, "", "keys:", keys, _KEYS_OF_MODES.rstrip(), *others, "", _FLAGS]
    )


def settings_table(settings: type[Settings], values: Mapping[str, Any]) -> str:
    shown = {
        name: f"{settings.prefix}{name}={_as_override(value)}"
        for name, value in values.items()
        if value is not MISSING
    }
    width = max(map(len, shown.values()), default=0)
    return "\n".join(f"  {text:{width}}  {settings.rule(n).meaning}" for n, text in shown.items())


def _as_override(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{','.join(map(str, value))}]"
    return "null" if value is None else str(value).lower() if type(value) is bool else str(value)
