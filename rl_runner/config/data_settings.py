"""The data.* keys: recorded steps to learn from."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from rl_runner.config.settings import Settings, setting

GIVEN_ARRAYS = "<arrays>"
"""As the path, it stands for arrays that are passed in Python."""
UPDATES_OFFLINE, UPDATES_BEFORE_AN_ENV = 20_000, 5000


@dataclass(frozen=True, kw_only=True)
class DataSettings(Settings):
    prefix: ClassVar[str] = "data."

    path: str | None = setting(None, "a recording, a CSV file or a Minari data set's folder")
    observation: tuple[str, ...] = setting((), "a CSV file's columns that the policy sees")
    action: tuple[str, ...] = setting((), "a CSV file's columns that the policy sets")
    reward: str | None = setting(None, "a CSV file's column of rewards")
    episode: str | None = setting(None, "a CSV file's column that changes with each episode")
    terminated: str | None = setting(None, "a CSV file's column that marks an episode's true end")
    discrete: bool | Literal["auto"] = setting(
        "auto", "without an env, whether actions are choices; auto: by the algorithm and the values"
    )
    updates: int | None = setting(
        None,
        "gradient steps on the data before any env step; null: 5,000, or 20,000 without any",
        at_least=0,
    )
    share: float = setting(
        0.5, "share of each later batch that comes from the data", at_least=0, at_most=1
    )
    imitation: float = setting(
        1.0, "how hard an online algorithm is held to the data's actions at first", at_least=0
    )
