"""The `report.*` keys."""

from dataclasses import dataclass
from typing import Any, Literal

from rl_runner.config.keys import flatten
from rl_runner.config.settings import Settings, setting
from rl_runner.errors import InputError

RETURN = "eval_return_mean"

Band = Literal["ci", "stderr", "std", "range", "seeds"]


@dataclass(frozen=True, kw_only=True)
class ReportSettings(Settings):
    prefix = "report."

    y: str = setting(RETURN, "the metric to draw")
    x: Literal["global_step", "wall_time"] = setting("global_step", "global_step or wall_time")
    band: Band = setting("ci", "the spread over seeds: ci, stderr, std, range or seeds")
    smooth: int = setting(1, "each point is the mean of so many, up to it", at_least=1)
    labels: dict[str, Any] = setting({}, "names in the report, as report.labels.OLD=NEW")
    pool_code: bool = setting(False, "average seeds that ran different versions of your code")
    extra: str | tuple[str, ...] = setting((), "CSV files of other tools' results")

    @property
    def score(self) -> str:
        """What the tables show."""
        return self.y if self.y.startswith("eval_") else RETURN

    @property
    def new_names(self) -> dict[str, str]:
        if None in flatten(self.labels).values():
            raise InputError("report.labels takes names, and null is none.")
        return {old: str(new) for old, new in flatten(self.labels).items()}
