"""Classes that are given as objects. A config holds only their names."""

import sys

SCRIPT = "__main__"
_LOCAL = "local."
KEPT: dict[str, type] = {}
"""For each name that no module can resolve, the class that was last given or used."""


def name_for(kind: type) -> str:
    """As module:Class, or module:local.Class for one that cannot be imported so."""
    module, name = kind.__module__, kind.__name__
    if module.startswith("rl_runner."):  # a shipped algorithm is named as its module is
        return vars(kind).get("_algo") or module.rpartition(".")[2]
    is_importable = getattr(sys.modules.get(module), name, None) is kind
    keep_in_reach(reference := f"{module}:{_LOCAL * (not is_importable)}{name}", kind)
    return reference


def keep_in_reach(reference: str, kind: type) -> None:
    """A cell's class is not in its module either, once joblib has sent it to another process."""
    module, _, name = reference.partition(":")
    if name and not hasattr(sys.modules.get(module), name):
        KEPT[reference] = kind


def why_out_of_reach(reference: str) -> str | None:
    """For a class that was not found, if only the process that defined it could have."""
    module, _, name = reference.partition(":")
    if name.startswith(_LOCAL):
        name, place = name.removeprefix(_LOCAL), "a function"
        first = f"give the class to a TrainConfig(algo={name})"
    elif module == SCRIPT:
        place, first = "a notebook or a script", "define or import the class there"
    else:
        return None
    return (
        f"{name} was defined in {place}, and this process does not have it. In Python, first "
        f"{first}. For the command line, move the class to the top level of a module, such as "
        f"my_code.py, and train it as my_code:{name}."
    )
