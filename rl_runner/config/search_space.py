"""What a study searches, and its `tune.*` keys."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from rl_runner.config.settings import Settings, setting


class Range(NamedTuple):
    """Both ends are included. It is of whole numbers if they are."""

    low: float
    high: float
    is_log: bool = False
    step: int = 1


SearchSpace = dict[str, Range | list[Any]]
"""For each key, a range or the values to choose from."""


@dataclass(frozen=True, kw_only=True)
class TuneSettings(Settings):
    prefix = "tune."

    trials: int = setting(40, "how many settings to try", at_least=1, at_most=100_000)
    test_seeds: tuple[int, ...] = setting(
        (1001, 1002, 1003, 1004, 1005),
        "fresh seeds for the winner and the untuned settings",
        at_least=0,
    )
