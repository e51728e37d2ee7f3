"""Names that the config relies on, and that the env's infos have not had so far."""

import re
from collections.abc import Iterator, Mapping, Sequence

from rl_runner.config.train_config import TrainConfig
from rl_runner.evaluation.scores import metrics_relied_on


class Absences:
    def __init__(self, config: TrainConfig) -> None:
        self.infos, self.metrics = list(config.log_info), metrics_relied_on(config)

    def look_in(self, rows: Sequence[Mapping[str, float]], metric: str = "info_{}_max") -> None:
        if self.infos:
            self.infos = [n for n in self.infos if not any(metric.format(n) in r for r in rows)]

    def warnings_after(self, evaluation: Mapping[str, float]) -> Iterator[str]:
        """Each is given once."""
        for name in self.metrics - evaluation.keys():
            cause = ", since no episode's info had that key"
            yield f"The evaluation has no {name}{cause * bool(re.search('_info_|success', name))}."
        self.metrics.clear()
        self.look_in([evaluation], "eval_info_{}_max_mean")
        while self.infos:
            yield f"log_info: so far, infos had no number named {self.infos.pop()}."
