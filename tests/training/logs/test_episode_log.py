"""Episodes that come too fast for a row each."""

import json
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium import spaces

from rl_runner import TensorEnv, TrainConfig
from rl_runner.analysis.reading import read_folders
from rl_runner.config.report_settings import ReportSettings
from rl_runner.envs.episodes import Scores
from rl_runner.training.findings.history import history_of
from rl_runner.training.logs.episode_log import EpisodeLog
from tests.experiment.interruptions import outcome_of, train_through, train_until


def log_with(rows, free_rows, spacing, num_envs=1):
    def write(row, step):
        rows.append({"global_step": step, **row})

    log = EpisodeLog(write, SimpleNamespace(count=num_envs))
    log.free_rows, log.spacing = free_rows, spacing
    return log


def test_after_its_free_rows_a_run_writes_means_as_it_earns_rows():
    log = log_with(rows := [], free_rows=1, spacing=10)
    log.add(2, [{"episode_return": 5.0}])
    log.add(4, [{"episode_return": 1.0, "is_success": 1.0}])
    log.add(11, [{"episode_return": 7.0}])
    log.add(31, [{"episode_return": 2.0}, {"episode_return": 3.0}])
    log.add(32, [{"episode_return": 0.1}] * 3)
    log.flush(35)
    log.flush(36)
    of_two = {"episode_return": 4, "is_success": 1, "episodes": 2, "episode_return_std": 3}
    assert rows == [
        {"global_step": 2, "episode_return": 5},
        {"global_step": 11, **of_two},
        {"global_step": 31, "episode_return": 2},
        {"global_step": 31, "episode_return": 3},
        {"global_step": 35, "episode_return": 0.1, "episodes": 3, "episode_return_std": 0},
    ]


@pytest.mark.parametrize("seed", range(20))
def test_the_rows_do_not_depend_on_blocks_and_lose_no_episode(seed):
    generator = np.random.default_rng(seed)
    turns, _ = np.nonzero(generator.random((300, 4)) < generator.choice([0.02, 0.2, 1]))
    returns, lengths = generator.normal(size=len(turns)), generator.integers(1, 9, len(turns))
    found = []
    for cuts in (range(301), [0, 300], [0, *sorted(generator.choice(300, 9)), 300]):
        log = log_with(rows := [], free_rows=6, spacing=50, num_envs=4)
        for start, stop in pairwise(cuts):
            own = (start <= turns) & (turns < stop)
            episodes = Scores(returns[own], lengths[own], turns[own] - start)
            log.add(4 * start + 4, list(episodes) if stop == start + 1 else episodes)
            state, log = log.state_dict(), log_with(rows, free_rows=6, spacing=50, num_envs=4)
            log.load_state_dict(state)
        log.flush(1200)
        found.append(rows)
    assert found[0] == found[1] == found[2]
    assert len(rows) <= 6 + 1200 // 50 + 1
    counts = np.array([row.get("episodes", 1) for row in rows])
    assert counts.sum() == len(turns)
    assert counts @ [row["episode_length"] for row in rows] == pytest.approx(lengths.sum())
    # With every row in its first tenth, a history gives the episodes' own mean and deviation.
    history = history_of([json.dumps(row).encode() for row in rows], 12_000)
    assert history.tenths[0] == pytest.approx((returns.mean(), returns.std(), len(returns)))
    assert (history.episodes, history.only_return) == (len(returns), None)


class Coin(TensorEnv):
    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)
    noise_size = 1

    def start(self, noise):
        return noise

    def transition(self, state, actions, noise):
        return state, (actions == (state[:, 0] > 0.5)).float(), torch.ones(len(state), dtype=bool)

    def observe(self, state):
        return state


@pytest.mark.usefixtures("workdir")
def test_a_flood_of_episodes_makes_few_rows_which_resume_exactly_and_are_reported():
    def config(name):
        settings = {"hidden_sizes": [8], "num_steps": 8, "learning_rate": 0.03}
        fields = {"num_envs": 200, "total_timesteps": 32_000, "eval_interval": 0, "compile": False}
        env_id = f"{__name__}:Coin"
        return TrainConfig(algo="a2c", env_id=env_id, algo_kwargs=settings, run_dir=name, **fields)

    run = train_through(config("runs/straight"))
    rows = run.rows("episode_return")
    assert [row.get("episodes") for row in rows] == [None] * 1000 + [3000] + [4000] * 7
    train_until(config("stopped"), 10_200)
    assert outcome_of(train_through(config("stopped"))) == outcome_of(run)
    first, last = (row["episode_return"] for row in (rows[1000], rows[-1]))
    assert 0.5 < first < last <= 1
    (record,) = read_folders([run.path], ReportSettings(y="episode_return"))
    assert [record.curve[step] for step in (4000, 32_000)] == [first, last]
