"""A run's course, from metrics.jsonl: a resume puts that file back, so it tells the same."""

import json
from collections import deque
from collections.abc import Iterable, Mapping

from rl_runner.training.findings.evidence import History, Sample

_MOST_OF_A_TENTH = 1000


def history_of(lines: Iterable[bytes], steps: int) -> History:
    """A tensor env may log millions of episodes, so only the last of each tenth are parsed."""
    tenths = [deque[bytes](maxlen=_MOST_OF_A_TENTH) for _ in range(10)]
    evaluations, returns, episodes = {}, set[float](), 0
    for line in lines:
        if b'"episode_return"' in line:
            step = int(line[line.index(b":") + 1 : line.index(b",")])
            tenths[min(max(10 * step - 1, 0) // steps, 9)].append(line)
            episodes += 1
            if len(returns) < 2:
                returns.add(json.loads(line)["episode_return"])
        elif b'"eval_return_mean"' in line:
            row = json.loads(line)
            evaluations[row["global_step"]] = sample_in(row)
    rows = [[json.loads(line) for line in tenth] for tenth in tenths]
    return History(
        [Sample.of([row["episode_return"] for row in own]) if own else None for own in rows],
        episodes,
        returns.pop() if len(returns) == 1 else None,
        max((int(row["episode_length"]) for own in rows for row in own), default=0),
        evaluations,
    )


def sample_in(row: Mapping[str, float]) -> Sample:
    return Sample(row["eval_return_mean"], row["eval_return_std"], int(row["eval_episodes"]))
