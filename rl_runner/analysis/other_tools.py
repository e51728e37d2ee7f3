"""Other tools' results, from CSV files."""

import math
from collections.abc import Collection

from rl_runner.analysis.reading import RunRecord
from rl_runner.analysis.spreadsheets import Numbers, read_rows
from rl_runner.config.report_settings import ReportSettings
from rl_runner.errors import InputError, did_you_mean


def read_extra(settings: ReportSettings, envs: Collection[str]) -> list[RunRecord]:
    """A run for each label, env and seed. `envs` are those of our own runs."""
    runs: dict[tuple[str, str, int], RunRecord] = {}
    place = "step" if settings.x == "global_step" else settings.x
    numbers: Numbers = {"seed": _is_count, "step": _is_count, "value": math.isfinite}
    numbers = {**numbers, place: numbers.get(place, lambda number: number >= 0)}
    for file in [settings.extra] if isinstance(settings.extra, str) else settings.extra:
        rows = read_rows("report.extra", file, ["label", "env"], numbers)
        if not any((env := row["env"]) in envs for row in rows.values()):
            raise InputError(
                f"{file} has {env}, and no env of these runs. {did_you_mean(env, envs)}"
            )
        for line, row in rows.items():
            label, env, seed = row["label"], row["env"], int(row["seed"])
            keys = {"algo.name": label, "env.id": env, "seed": seed}
            new = RunRecord(f"{file}: {label}, seed {seed}", "finished", settings=keys)
            run = runs.setdefault((label, env, seed), new)
            if row[place] in run.curve:
                raise InputError(f"{file}, line {line}: {label} has this seed and {place} twice.")
            run.curve[row[place]] = row["value"]
            if row["step"] >= run.step and settings.y == settings.score:
                run.step, run.score = int(row["step"]), row["value"]
    return list(runs.values())


def _is_count(number: float) -> bool:
    return number >= 0 and number.is_integer()
