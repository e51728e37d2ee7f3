"""Weights & Biases and MLflow, through their own clients and their own environment variables."""

import json
import math
import os
import posixpath
import re
import time
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from rl_runner.config.keys import flatten
from rl_runner.storage.manifest import MANIFEST_NAME
from rl_runner.storage.study_file import STUDY_NAME, is_in_a_trial
from rl_runner.system.locks import locked

Row = dict[str, float]
_MLFLOW_STATUSES = {"finished": "FINISHED", "interrupted": "KILLED"}
_WANDB_EXIT_CODES = {"finished": 0, "interrupted": 255}  # its own for a Ctrl-C, shown as killed
_LONGEST_PARAMETER, _LONGEST_KEY, _LONGEST_JOB_TYPE = 6000, 250, 64
_SECONDS_TO_LOCK = 600


class TrackedRun(NamedTuple):
    name: str
    config: dict[str, Any]
    sweep: Path | None = None
    """The folder of its sweep or its study."""

    @classmethod
    def at(cls, folder: Path, config: dict[str, Any]) -> "TrackedRun":
        around = folder.parent
        if is_in_a_trial(folder):
            study = around.parent.parent
            return cls(f"{study.name}/trial{around.name}-{folder.name}", config, study)
        if not (around / MANIFEST_NAME).is_file():
            return cls(folder.name, config)
        if (around.parent / STUDY_NAME).is_file():  # its runs on fresh seeds
            return cls(f"{around.parent.name}/{around.name}-{folder.name}", config, around.parent)
        return cls(folder.name, config, around)

    @property
    def variant(self) -> str:
        """What the seeds of one setting share, in a sweep."""
        return self.name.rpartition("/")[2].rpartition("-seed")[0]


class WandbClient:
    def __init__(self, run: TrackedRun, place: dict[str, Any]) -> None:
        import wandb

        self.place = place
        job_type = _as_allowed(run.variant, run.variant, _LONGEST_JOB_TYPE) if run.sweep else None
        self.run = wandb.init(
            id=place["token"],
            resume="allow",
            name=os.environ.get("WANDB_NAME", run.name),
            group=os.environ.get("WANDB_RUN_GROUP", run.sweep.name if run.sweep else None),
            job_type=os.environ.get("WANDB_JOB_TYPE", job_type),
            config=run.config,
            allow_val_change=True,
            settings=wandb.Settings(console="off"),
        )
        self.run.define_metric("*", step_metric="global_step")
        self.address = f"W&B, offline in {self.run.dir}" if self.run.offline else str(self.run.url)
        self.skipped_below = 0
        if not self.run.offline and self.run.step <= place.get("step", -1):
            # Its client was killed before the server had all that it had been given.
            self.skipped_below = self.run.step
            place |= {"sent": 0, "step": self.run.step - 1}

    def send(self, rows: list[Row]) -> None:
        """W&B has one row for a step, so a second episode that ends with it takes the next."""
        for row in _merged([row for row in rows if row["global_step"] >= self.skipped_below]):
            step = max(int(row["global_step"]), self.place.get("step", -1) + 1)
            self.run.log(row, step=step, commit=True)
            self.place["step"] = step

    def finish(self, status: str) -> None:
        self.run.finish(exit_code=_WANDB_EXIT_CODES.get(status, 1))


def _merged(rows: list[Row]) -> list[Row]:
    """Each row joins the first of its step, if they have no metric in common."""
    merged, firsts = [], dict[float, Row]()
    for row in rows:
        first = firsts.setdefault(row["global_step"], row)
        if first is not row and first.keys() & row.keys() == {"global_step"}:
            first |= row
        else:
            merged.append(row)
    return merged


class MlflowClient:
    def __init__(self, run: TrackedRun, place: dict[str, Any]) -> None:
        import mlflow

        with _alone_at(mlflow.get_tracking_uri(), run):
            self.place, self.client = place, mlflow.MlflowClient()
            if "id" not in place:
                tags = {"sweep": run.sweep.name, "variant": run.variant} if run.sweep else {}
                place["id"] = mlflow.start_run(run_name=run.name, tags=tags).info.run_id
                mlflow.end_run("RUNNING")
        place.setdefault("time", int(time.time() * 1000))
        self.client.update_run(place["id"], "RUNNING")
        known = self.client.get_run(place["id"]).data.params
        texts = {
            _plain_name(key): (v if isinstance(v, str) else json.dumps(v))[:_LONGEST_PARAMETER]
            for key, v in flatten(run.config).items()
        }
        # A parameter cannot change, so what a resume changes becomes a tag.
        new = [mlflow.entities.Param(key, text) for key, text in texts.items() if key not in known]
        changed = [
            mlflow.entities.RunTag(k, text)
            for k, text in texts.items()
            if known.get(k, text) != text
        ]
        self.client.log_batch(place["id"], params=new, tags=changed)
        self.address = f"MLflow, as the run {place['id']}"

    def send(self, rows: list[Row]) -> None:
        """MLflow keeps one of two entries that are alike. So sending again is harmless, and each
        row needs a time of its own.
        """
        start = self.place["time"]
        self.client.log_batch(self.place["id"], list(_metrics_of(rows, start)), synchronous=True)
        self.place["time"] = max(int(time.time() * 1000), start + len(rows))

    def finish(self, status: str) -> None:
        self.client.set_terminated(self.place["id"], _MLFLOW_STATUSES.get(status, "FAILED"))


def _alone_at(store: str, run: TrackedRun) -> AbstractContextManager[None]:
    """Runs that start together would each set up the database, or make the experiment."""
    if database := re.match(r"sqlite[^:]*:///([^?]+)", store):
        file = Path(unquote(database[1]))
        file.parent.mkdir(parents=True, exist_ok=True)
        return locked(file.with_name(f".{file.name}.lock"), _SECONDS_TO_LOCK)
    return locked(run.sweep / ".tracker.lock", _SECONDS_TO_LOCK) if run.sweep else nullcontext()


def _metrics_of(rows: list[Row], start: int) -> Iterator[Any]:
    from mlflow.entities import Metric

    for number, row in enumerate(rows):
        for name in row.keys() - {"global_step"}:
            value = math.nan if row[name] is None else row[name]
            yield Metric(_plain_name(name), value, start + number, int(row["global_step"]))


def _plain_name(name: str) -> str:
    """MLflow refuses a whole batch for one name that is not a tidy relative path."""
    plain = re.sub(r"[^\w./ -]", "_", name)
    if plain != posixpath.normpath(plain) or plain.startswith(("/", "..")) or plain == ".":
        plain = re.sub(r"[./]", "_", plain)
    return _as_allowed(name, plain, _LONGEST_KEY)


def _as_allowed(name: str, plain: str, longest: int) -> str:
    """A name that has to change gets its checksum, so that no two become one."""
    if name and plain == name and len(name) <= longest:
        return name
    return f"{plain[: longest - 9]}-{zlib.crc32(name.encode(errors='replace')):08x}"


Client = WandbClient | MlflowClient
"""Each is made from the run and its bookmark, in which it may keep what it needs next time."""
CLIENTS: dict[str, type[Client]] = {"wandb": WandbClient, "mlflow": MlflowClient}
