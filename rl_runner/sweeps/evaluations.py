"""One run's evaluations in some scenarios, as a job. A result is kept while its sources last."""

import hashlib
import json
import math
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch

from rl_runner import __version__
from rl_runner.analysis.recordings.recorder import recording
from rl_runner.config.keys import flatten
from rl_runner.errors import cause_of
from rl_runner.evaluation.evaluator import AbandonedError
from rl_runner.experiment.evaluating import evaluator_for, plan_to_evaluate
from rl_runner.experiment.restoring import with_its_policy
from rl_runner.experiment.sources import SourceKeeper, Survey
from rl_runner.storage.atomic import write_text
from rl_runner.storage.checkpoints import find_checkpoint, read_checkpoint
from rl_runner.storage.sources.reads import forget_traffic
from rl_runner.storage.sources.source_record import changed_sources
from rl_runner.sweeps.channel import Channel, JobState

KEPT = "kept"


@dataclass(frozen=True)
class EvaluationJob:
    run_dir: Path
    scenarios: dict[str, dict[str, Any]]
    """The overrides of each, by the name under which its result is published."""
    recordings: dict[str, Path] = field(default_factory=dict)
    """Where those go that are recorded."""

    def run(self, channel: Channel) -> float:
        for name, overrides in self.scenarios.items():
            try:
                state = self._evaluate(dict(overrides), channel, self.recordings.get(name))
            except AbandonedError:
                break
            except Exception as error:
                state = JobState("failed", reason=cause_of(error))
            finally:
                forget_traffic()
            channel.publish(name, state)
        return math.nan

    def _evaluate(self, overrides: dict[str, Any], channel: Channel, file: Path | None) -> JobState:
        if channel.stop_file.exists():
            raise AbandonedError
        checkpoint = read_checkpoint(
            find_checkpoint(self.run_dir, str(overrides.pop("checkpoint", "last")))
        )
        plan = plan_to_evaluate(checkpoint, overrides)
        algorithm, keys = with_its_policy(plan, checkpoint), plan.config.to_keys()
        versions = [__version__, gymnasium.__version__, np.__version__, torch.__version__]
        digest = hashlib.sha256(repr([versions, sorted(map(repr, flatten(keys).items()))]).encode())
        for tensor in checkpoint["policy"].values():
            digest.update(tensor.numpy().tobytes())
        path = channel.folder / f"{digest.hexdigest()[:32]}.json"
        survey = Survey(plan.config)
        with suppress(OSError, ValueError, KeyError):
            kept = json.loads(path.read_bytes())
            if file is None and not changed_sources(
                kept["sources"], survey.sources(kept["sources"])
            ):
                return JobState("finished", reason=KEPT, metrics=kept["metrics"])
        keeper = SourceKeeper(survey, {})
        evaluator = evaluator_for(algorithm, plan.config, plan.recipe("evaluation"))
        details = " ".join(
            [self.run_dir.name, *(f"{k}={v}" for k, v in flatten(overrides).items())]
        )
        warnings: list[str] = []
        with recording(file, plan.config, plan.env.actions, warnings.append, details) as recorder:
            metrics = evaluator.evaluate(lambda: not _is_told_to_stop(channel), witness=recorder)
            keeper.update()  # before the figure reads its fonts, which are no sources
        result = {"run": self.run_dir.name, "metrics": metrics, "sources": keeper.sources}
        write_text(path, json.dumps(result))
        reason = "\n".join(f"warning: {text}" for text in warnings)
        return JobState("finished", reason=reason, metrics=metrics)


def _is_told_to_stop(channel: Channel) -> bool:
    """It is asked at every step, and looks now and then."""
    return time.monotonic() % 1 < 0.05 and channel.stop_file.exists()
