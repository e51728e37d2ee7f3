"""Describes all that is public, through public means only, so that it runs on any release.

In a checkout of a release, `python path/to/interface.py` prints what goes into interface_*.json.
"""

import dataclasses
import inspect
import json
import pkgutil
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

MODULES = ("rl_runner", "rl_runner.algorithms", "rl_runner.models", "rl_runner.registry")
# The methods that the manual names, wherever a public class has them.
METHODS = (
    "learn evaluate predict save load on_train_start on_collect_end on_update_end on_eval_end "
    "on_train_end build explore update compute_loss advance scalar act act_target loss forward "
    "update_target lowest_target get_bellman_target state_dict load_state_dict"
)


def parameters_of(function):
    return [
        [item.name, item.kind.name, None if item.default is item.empty else repr(item.default)]
        for item in inspect.signature(function).parameters.values()
    ]


def signatures():
    found = {}
    for module in map(import_module, MODULES):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            is_error = isinstance(value, type) and issubclass(value, Exception)
            found[path] = [] if is_error else parameters_of(value)
            for method in METHODS.split() if isinstance(value, type) else ():
                function = getattr(value, method, None)
                is_ours = getattr(function, "__module__", "").startswith("rl_runner")
                is_internal = module.__name__ == MODULES[1] and method in (
                    "evaluate",
                    "update_target",
                )
                if callable(function) and is_ours and not is_internal:
                    found[f"{path}.{method}"] = parameters_of(function)
    return found


def keys():
    """Each key with its default."""
    from rl_runner import TrainConfig, load_config
    from rl_runner.registry import list_algorithm_specs

    found = {
        f"{spec.name}: algo.{field.name}": repr(field.default)
        for spec in list_algorithm_specs()
        for field in dataclasses.fields(spec.settings)
    }
    found |= {
        name: repr(default)
        for name, _, default in parameters_of(TrainConfig)
        if name not in ("origin", "preset")
    }
    config = load_config("algo=dqn", "env.id=ALE/Pong-v5", "env.wrappers.atari={}")
    atari = config.env_kwargs["wrappers"]["atari"]
    return found | {f"env.wrappers.atari.{name}": repr(value) for name, value in atari.items()}


def command_line():
    """Flags, the keys of the modes, the groups' options and the reference scripts."""
    import rl_runner.examples

    text = "".join(
        subprocess.check_output([sys.executable, "-m", "rl_runner", flag], text=True)
        for flag in ("--help", "--hydra-help")
    )
    conf = Path(rl_runner.__file__).parents[1] / "conf"
    scripts = (module.name for module in pkgutil.iter_modules(rl_runner.examples.__path__))
    return sorted(
        {
            *re.findall(r"^ *(--?[a-z][\w-]*|\w+=)", text, re.MULTILINE),
            *(f"{file.parent.name}={file.stem}" for file in conf.glob("*/*.yaml")),
            *(name for name in scripts if name.endswith("_reference")),
        }
    )


if __name__ == "__main__":
    sections = {"signatures": signatures(), "keys": keys()}
    lines = [
        f"{json.dumps(title)}: {{\n"
        + ",\n".join(f"{json.dumps(name)}: {json.dumps(value)}" for name, value in section.items())
        + "\n}"
        for title, section in sections.items()
    ]
    lines.append(f'"command_line": {json.dumps(command_line(), indent=0)}')
    print("{\n" + ",\n".join(lines) + "\n}")
