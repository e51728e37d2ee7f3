"""Weights & Biases and MLflow, through their own clients and their own environment variables."""

import json
import os
import re
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

from rl_runner.config.keys import flatten

Row = dict[str, float]
_MLFLOW_STATUSES = {"finished": "FINISHED", "interrupted": "KILLED"}
_LONGEST_PARAMETER = 6000


class TrackedRun(NamedTuple):
    name: str
    sweep: str | None
    config: dict[str, Any]

    @property
    def variant(self) -> str | None:
        """What the seeds of one setting share, in a sweep."""
        return self.sweep and self.name.rpartition("-seed")[0]


class Client(Protocol):
    """It is made from the run and its bookmark, in which it may keep what it needs next time."""

    address: str

    def send(self, rows: list[Row]) -> None: ...

    def finish(self, status: str) -> None: ...


class WandbClient:
    def __init__(self, run: TrackedRun, place: dict[str, Any]) -> None:
        import wandb

        self.place = place
        self.run = wandb.init(
            id=place["token"],
            resume="allow",
            name=os.environ.get("WANDB_NAME", run.name),
            group=os.environ.get("WANDB_RUN_GROUP", run.sweep),
            job_type=os.environ.get("WANDB_JOB_TYPE", run.variant and run.variant[:64]),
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
        self.run.finish(exit_code=int(status == "failed"))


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

        self.place, self.client = place, mlflow.MlflowClient()
        if "id" not in place:
            tags = {"sweep": run.sweep, "variant": run.variant} if run.sweep else {}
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


def _metrics_of(rows: list[Row], start: int) -> Iterator[Any]:
    from mlflow.entities import Metric

    for number, row in enumerate(rows):
        for name in row.keys() - {"global_step"}:
            yield Metric(_plain_name(name), row[name], start + number, int(row["global_step"]))


def _plain_name(name: str) -> str:
    return re.sub(r"[^\w./ -]", "_", name)


CLIENTS: dict[str, Callable[[TrackedRun, dict[str, Any]], Client]] = {
    "wandb": WandbClient,
    "mlflow": MlflowClient,
}
