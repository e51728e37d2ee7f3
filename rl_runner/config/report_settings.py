"""The `report.*` keys."""

from dataclasses import dataclass
from typing import Any, Literal

from rl_runner.config.keys import flatten
from rl_runner.config.settings import Settings, setting
from rl_runner.errors import InputError

RETURN = "eval_return_mean"
ACTION_ERROR = "eval_action_error"
UPDATES = "total_gradient_steps"

Band = Literal["ci", "stderr", "std", "range", "seeds"]


@dataclass(frozen=True, kw_only=True)
class ReportSettings(Settings):
    prefix = "report."

    y: str = setting(RETURN, "the metric to draw")
    x: Literal["global_step", "wall_time", "total_gradient_steps"] = setting(
        "global_step", "global_step, wall_time or total_gradient_steps"
    )
    band: Band = setting("ci", "the spread over seeds: ci, stderr, std, range or seeds")
    smooth: int = setting(1, "each point is the mean of so many, up to it", at_least=1)
    labels: dict[str, Any] = setting({}, "names in the report, as report.labels.OLD=NEW")
    pool_code: bool = setting(False, "average seeds that ran different versions of your code")
    extra: str | tuple[str, ...] = setting((), "CSV files of other tools' results")
    reference: str | None = setting(None, "a CSV file of env, low, high: the scores for 0 and 1")

    @property
    def score(self) -> str:
        """What the tables show."""
        return self.y if self.y.startswith("eval_") else RETURN

    @property
    def new_names(self) -> dict[str, str]:
        if None in flatten(self.labels).values():
            raise InputError("report.labels takes names, and null is none.")
        return {old: str(new) for old, new in flatten(self.labels).items()}


def is_a_loss(metric: str) -> bool:
    """Of held-out steps, where less is better."""
    return metric == ACTION_ERROR or (metric.startswith("eval_") and metric.endswith("_loss"))
