"""Small logs, and what a `Dataset` says of them."""

from pathlib import Path

import numpy as np

from rl_runner.config.data_settings import DataSettings
from rl_runner.datasets.reading import read_dataset
from rl_runner.spaces import ActionLayout, layout_for

COLUMNS = {
    "observation": ("temp",),
    "action": ("power",),
    "reward": "profit",
    "episode": "day",
    "terminated": "end",
}
HEADER = "day,temp,power,profit,end"


def read_text(text, layouts=None, kinds=("bounded",), **keys):
    Path("log.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_dataset(DataSettings(path="log.csv", **COLUMNS | keys), None, layouts, kinds)


def read_rows(rows, header=HEADER, **arguments):
    """Spaces part the rows."""
    return read_text("\n".join([header, *rows.split()]), **arguments)


def layouts_of(observation_space, action_space, is_masked=False):
    actions = ActionLayout(action_space)
    return layout_for(observation_space, actions, is_masked), actions


def steps_of(data):
    """Observation, reward, next observation and end of each step, for observations of 1 number."""
    finals = ~data.valid
    assert finals.tolist() == [False, *(data.terminated | data.truncated)[:-1].tolist()]
    for column in data.actions, data.rewards, data.terminated, data.truncated:
        assert not column[finals].any()
    seen = data.observations.ravel().tolist()
    ends = np.select([data.terminated, data.truncated], ["end", "limit"], "").tolist()
    return [(seen[n], data.rewards[n], seen[n + 1], ends[n]) for n in np.flatnonzero(data.valid)]


def said(data):
    return " ".join(data.account)
