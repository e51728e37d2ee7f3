"""A run's course, from metrics.jsonl: a resume puts that file back, so it tells the same."""

import json
from collections import deque
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from rl_runner.training.findings.evidence import History, Sample

_MOST_OF_A_TENTH = 1000


def history_of(lines: Iterable[bytes], steps: int) -> History:
    """A long run has very many episodes, so only the last rows of each tenth are parsed."""
    tenths = [deque[bytes](maxlen=_MOST_OF_A_TENTH) for _ in range(10)]
    evaluations, returns, episodes = {}, set[float](), 0
    for line in lines:
        if b'"episode_return"' in line:
            step = int(line[line.index(b":") + 1 : line.index(b",")])
            tenths[min(max(10 * step - 1, 0) // steps, 9)].append(line)
            is_one = b'"episodes"' not in line
            episodes += 1 if is_one else json.loads(line)["episodes"]
            if len(returns) < 2:
                row = json.loads(line)
                returns |= {
                    row["episode_return"] + n * row.get("episode_return_std", 0) for n in (0, 1)
                }
        elif b'"eval_return_mean"' in line:
            row = json.loads(line)
            evaluations[row["global_step"]] = sample_in(row)
    rows = [[json.loads(line) for line in tenth] for tenth in tenths]
    return History(
        [_pooled(own) if own else None for own in rows],
        episodes,
        returns.pop() if len(returns) == 1 else None,
        max((int(row["episode_length"]) for own in rows for row in own), default=0),
        evaluations,
    )


def _pooled(rows: Sequence[Mapping[str, float]]) -> Sample:
    """A row may stand for several episodes."""
    means, deviations, counts = np.array(
        [[r["episode_return"], r.get("episode_return_std", 0), r.get("episodes", 1)] for r in rows]
    ).T
    mean = np.average(means, weights=counts)
    variance = np.average(deviations**2 + (means - mean) ** 2, weights=counts)
    return Sample(float(mean), float(variance**0.5), int(counts.sum()))


def sample_in(row: Mapping[str, float]) -> Sample:
    return Sample(row["eval_return_mean"], row["eval_return_std"], int(row["eval_episodes"]))
