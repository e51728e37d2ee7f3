"""Where episodes end, worked out by hand. A step is its observation, reward, next one and end."""

import numpy as np
import pytest

from rl_runner.config.data_settings import DataSettings
from rl_runner.datasets.reading import read_dataset
from rl_runner.errors import InputError
from tests.datasets.logs import HEADER, read_rows, said, steps_of

pytestmark = pytest.mark.usefixtures("workdir")
ROWS = "a,1,5,10,0 a,2,6,20,0 a,3,7,30,1 b,4,5,40,0 b,5,6,50,0 b,6,7,60,0"
STEPS = [(1, 10, 2, ""), (2, 20, 3, ""), (3, 30, 3, "end"), (4, 40, 5, ""), (5, 50, 6, "limit")]


def test_an_end_repeats_its_observation_and_a_limit_loses_its_last_step():
    data = read_rows(ROWS)
    assert steps_of(data) == STEPS
    assert data.actions.ravel().tolist() == [-1, 0, 1, 0, -1, 0, 0]
    assert (data.observation_names, data.action_names) == (("temp",), ("power",))
    assert data.account == (
        "The data has 2 episodes and 5 steps: 1 ended by termination, and 1 by a time limit.",
        "Its mean return is 75, from 60 to 90.",
        "As the settings imply, the actions are continuous: power from 5 to 7.",
        "Left out: 1 step at an episode's end without a next observation.",
    )


def test_each_optional_column_may_be_left_out():
    assert steps_of(read_rows(ROWS, episode=None)) == STEPS
    assert steps_of(read_rows(ROWS, terminated=None)) == [STEPS[0], (2, 20, 3, "limit"), *STEPS[3:]]
    bare = read_rows(ROWS, episode=None, terminated=None, reward=None)
    assert steps_of(bare) == [(n, 0, n + 1, "limit" * (n == 5)) for n in range(1, 6)]
    assert (bare.has_rewards, bare.account[1]) == (False, "It has no rewards.")


@pytest.mark.parametrize("episode", ["day", None])
def test_a_row_without_action_and_reward_is_a_final_observation(episode):
    rows = "a,1,5,10,1 a,2,,, b,3,5,30,0 b,4,,,1 c,5,5,50,0 c,6 d,7,,,"
    data = read_rows(rows, episode=episode)
    assert steps_of(data) == [(1, 10, 2, "end"), (3, 30, 4, "end"), (5, 50, 6, "limit")]
    assert "Left out: 1 row with no action" in said(data)


def test_interleaved_episodes_are_sorted():
    data = read_rows(" ".join(ROWS.split()[n] for n in (0, 3, 1, 4, 5, 2)))
    assert (steps_of(data), data.digest) == (STEPS, read_rows(ROWS).digest)
    assert "interleaved" in said(data)


def test_a_name_that_is_used_again_is_another_episode():
    data = read_rows("a,1,5,1,0 a,2,5,1,0 b,3,5,1,0 b,4,5,1,0 a,5,5,1,0 a,6,5,1,0")
    assert steps_of(data) == [(1, 1, 2, "limit"), (3, 1, 4, "limit"), (5, 1, 6, "limit")]
    assert "come back" in said(data)


def test_a_mark_in_the_middle_of_an_episode_splits_it():
    data = read_rows(ROWS.replace("b", "a"))
    assert steps_of(data) == STEPS
    assert "stays the same, first at log.csv, line 4." in said(data)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("a,1,5,1,0 a,2,5,1,1 a,3,5,1,1", "line 3: data.terminated marks this row and the next"),
        ("a,1,5,1,0 b,1,5,1,0 a,2,,, b,2,5,1,0 a,3,5,1,0", "line 4: power is empty, which it"),
        (" ".join(reversed(ROWS.split())), "line 5: .* newest row first"),
        ("a,1,5,1,0 b,2,5,1,0", "each of its episodes is one row"),
        ("a,1,,, b,2,,,", "has no steps"),
    ],
)
def test_marks_that_cannot_be_right_are_refused(rows, cause):
    with pytest.raises(InputError, match=cause):
        read_rows(rows)


def timed(times, name="when", order=range(6), **keys):
    rows = [f"{row},{time}" for row, time in zip(ROWS.split(), times.split(), strict=True)]
    return read_rows(" ".join(rows[n] for n in order), f"{HEADER},{name}", **keys)


@pytest.mark.parametrize(
    ("name", "times"),
    [
        ("step", "0 1 2 0 1 2"),
        ("Time [s]", "0.5 1 1.5 2 2.5 3"),
        ("Datum", "27.02.2023 28.02.2023 01.03.2023 02.03.2023 03.03.2023 04.03.2023"),
        ("when", "12/31/23 1/1/24 1/2/24 1/3/24 1/4/24 1/5/24"),
        ("when", "31-Jan-24 01-Feb-24 02-Feb-24 03-Feb-24 04-Feb-24 05-Feb-24"),
        ("when", "11:00AM 12:00PM 1:00PM 2:00PM 3:00PM 4:00PM"),
        ("when", " ".join(f"2024-01-01T00:00:0{n}.5+01:00" for n in range(6))),
    ],
)
def test_a_clock_shows_that_the_newest_row_is_first(name, times):
    clean = read_rows(ROWS)
    assert timed(times, name).account == clean.account
    for order in (5, 4, 3, 2, 1, 0), (5, 2, 4, 1, 3, 0):
        data = timed(times, name, order)
        assert data.digest == clean.digest or order[1] == 2
        assert sorted(steps_of(data)) == STEPS
        assert f"By {name} the newest row is first" in said(data)


@pytest.mark.parametrize(("name", "times"), [("T", "6 5 4 3 2 1"), ("left", "0:06 0:05 0:04 " * 2)])
def test_not_all_that_falls_is_a_clock(name, times):
    assert steps_of(timed(times, name)) == STEPS


def test_a_clock_that_turns_or_jumps_is_not_passed_over():
    whole = {"episode": None, "terminated": None}
    with pytest.raises(InputError, match="step turns back at line 5, within an episode"):
        timed("0 1 2 0 1 2", "step", **whole)
    with pytest.raises(InputError, match=r"time turns back at line 4, .* Sort the rows"):
        timed("1 4 2 6 3 5", "time", **whole)
    assert "time turns back at line 5" in said(timed("21 22 23 0 1 2", "time", **whole))
    assert "time jumps at line 6" in said(timed("1 2 3 4 50 51", "time", **whole))


def arrays(**changes):
    seen = np.arange(1.0, 7)
    given = {"observations": seen, "actions": [5.5, 6, 7, 5, 6, 7], "rewards": 10 * seen}
    given |= {"terminals": seen == 3, "timeouts": seen == 5, "infos/qpos": "unused"}
    return read_dataset(DataSettings(), given | changes)


def test_arrays_without_next_observations_lose_the_step_at_a_limit():
    data = arrays()
    assert steps_of(data) == [*STEPS[:3], (4, 40, 5, "limit")]
    assert "Left out: 2 steps" in said(data)


def test_next_observations_keep_each_step_and_show_unmarked_resets():
    data = arrays(next_observations=[1.5, 3, 3.5, 5, 5.5, 6.5])
    assert steps_of(data) == [
        *[(1, 10, 1.5, "limit"), (2, 20, 3, ""), (3, 30, 3.5, "end")],
        *[(4, 40, 5, ""), (5, 50, 5.5, "limit"), (6, 60, 6.5, "limit")],
    ]
    assert "After 1 unmarked step" in said(data)


def test_next_observations_that_cross_each_reset_are_not_believed():
    data = arrays(next_observations=np.arange(2, 8))
    assert steps_of(data)[3:] == [(4, 40, 5, "limit"), (6, 60, 7, "limit")]
    assert "the next episode's first" in said(data)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"reward": 1}, r"unknown key reward. Did you mean rewards\?"),
        ({"dones": 1}, "time limits as truncated"),
        ({"terminated": 1}, "terminated twice"),
        ({"timeouts": None}, "needs the key truncated"),
        ({"observations": np.zeros(7)}, "observations has 7 rows, and actions has 6"),
        ({"rewards": np.zeros((6, 2))}, r"rewards has the shape \(2,\)"),
        ({"actions": list("abcdef")}, "actions must be an array of numbers"),
        ({"actions": []}, "has no steps"),
        ({"terminals": [0, 0, 2, 0, 0, 0]}, "row 2: terminated is 2"),
        ({"rewards": [0, np.nan, 0, 0, 0, 0]}, "row 1: reward is nan"),
        ({"actions": [0, 1e39, 0, 0, 0, 0]}, "row 1: action is 1e.39, which is too large"),
        ({"next_observations": [9, 9, np.inf, 9, 9, 9]}, r"row 2 of next_obs.*\[0\] is inf"),
    ],
)
def test_unfit_arrays_are_refused(changes, cause):
    with pytest.raises(InputError, match=cause):
        arrays(**changes)


def test_the_digest_follows_each_column_and_the_actions_scale():
    changes = [("a,2,", "a,2.5,"), (",6,20", ",6.5,20"), ("20,", "21,"), ("30,1", "30,0"), ("", "")]
    digests = {read_rows(ROWS.replace(*change)).digest for change in changes}
    digests.add(read_rows(ROWS.replace(",7,", ",8,").replace(",5,10", ",4,10")).digest)
    assert len(digests) == 6
    assert read_rows("a,1,0,1,0 a,2,2,1,1").digest != read_rows("a,1,0,1,0 a,2,4,1,1").digest
