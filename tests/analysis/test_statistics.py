"""The report's numbers against scipy.stats, hand calculations and enumerated bootstraps."""

from itertools import product

import numpy as np
import pytest
from scipy import stats

from rl_runner.analysis.statistics import iqm_with_interval, probability_of_improvement
from tests.analysis.synthetic import read_table, write_seeds

TEN = [12.5, -3.25, 40.0, 7.125, 19.0, 250.0, 8.5, 11.0, -60.0, 1 / 3]


def numbers(row, *fields):
    return [float(row[field]) if row[field] else None for field in fields]


def every_resample(*tasks):
    return product(*(product(task, repeat=len(task)) for task in tasks))


def assert_are_the_percentiles(bounds, population, slack):
    for bound, share in zip(bounds, (0.025, 0.975), strict=True):
        low, high = np.quantile(population, [share - slack, share + slack], method="inverted_cdf")
        assert low - 1e-9 <= bound <= high + 1e-9


def share_won(ours, theirs):
    return np.mean([(x > y) + (x == y) / 2 for x in ours for y in theirs])


@pytest.mark.parametrize("seeds", [2, 3, 10])
def test_the_summary_agrees_with_scipy(tmp_path, tabulate, seeds):
    scores = TEN[:seeds]
    write_seeds(tmp_path, scores)
    tabulate()
    (row,) = read_table(tmp_path)
    interval = stats.ttest_1samp(scores, 0).confidence_interval()
    expected = [seeds, np.mean(scores), stats.tstd(scores), *interval, np.median(scores)]
    found = numbers(row, "seeds", "mean", "std", "mean_ci_low", "mean_ci_high", "median", "iqm")
    assert found == pytest.approx([*expected, stats.trim_mean(scores, 0.25)], rel=1e-12)


def test_one_seed_gives_no_spread_and_no_interval(tmp_path, tabulate):
    write_seeds(tmp_path, [-7.5])
    (summary,) = tabulate().tables
    assert (tmp_path / "report" / "summary.csv").read_text().splitlines() == [
        "algo,env,seeds,mean,std,mean_ci_low,mean_ci_high,median,iqm,iqm_ci_low,iqm_ci_high",
        "ppo,Toy-v0,1,-7.5,,,,-7.5,-7.5,,",
    ]
    assert summary.rows == [["ppo", "Toy-v0", "1,000", "1", "-7.500", "-7.500"]]


@pytest.mark.parametrize(
    ("scores", "mean", "iqm"),
    [
        ([100, 200], "150.0 [-485.3, 785.3]", "150.0 [100.0, 200.0]"),  # t is 12.706
        ([100, 200, 600], "300.0 [-357.2, 957.2]", "300.0 [100.0, 600.0]"),  # t is 4.3027
        ([500, 500, 500], "500.0 [500.0, 500.0]", "500.0 [500.0, 500.0]"),
        ([-100.02, 100], "0.0 [-1270.8, 1270.7]", "0.0 [-100.0, 100.0]"),
        ([0, 0], "0.0 [0.0, 0.0]", "0.0 [0.0, 0.0]"),
    ],
)
def test_what_people_read_agrees_with_a_hand_calculation(tmp_path, tabulate, scores, mean, iqm):
    write_seeds(tmp_path, scores)
    assert tabulate().tables[0].rows[0][-2:] == [mean, iqm]


def test_the_bootstrap_of_ten_seeds_agrees_with_scipys(tmp_path, tabulate):
    write_seeds(tmp_path, TEN)
    tabulate()
    theirs = stats.bootstrap(
        (TEN,),
        lambda scores, axis: stats.trim_mean(scores, 0.25, axis),
        n_resamples=100_000,
        method="percentile",
        random_state=1,
    )
    bounds = numbers(read_table(tmp_path)[0], "iqm_ci_low", "iqm_ci_high")
    assert_are_the_percentiles(bounds, theirs.bootstrap_distribution, 0.004)


@pytest.mark.parametrize(
    "tasks", [[TEN[:2]], [TEN[:3]], [TEN[:6]], [[0, 1, 3], [100, 104, 115]], [TEN[:2], TEN[2:4]]]
)
def test_the_bootstrap_agrees_with_every_resample_written_out(tasks):
    pooled = np.array([sum(drawn, ()) for drawn in every_resample(*tasks)])
    value, *bounds = iqm_with_interval(*tasks)
    assert value == pytest.approx(stats.trim_mean(np.concatenate(tasks), 0.25))
    assert_are_the_percentiles(bounds, stats.trim_mean(pooled, 0.25, axis=1), 0.003)


def test_a_task_with_half_the_runs_counts_each_of_them_twice():
    few, many = [3.0, 40.0, 9.0, 1.0], TEN[:8]
    expected = stats.trim_mean([*few, *few, *many], 0.25)
    assert iqm_with_interval(few, many).value == pytest.approx(expected)


def test_winning_one_env_each_is_a_tie_whatever_their_seeds(tmp_path, tabulate):
    for env, seeds, winner in (("Many-v0", 10, "a2c"), ("Few-v0", 3, "ppo")):
        for algo in ("a2c", "ppo"):
            write_seeds(tmp_path, [float(algo == winner)] * seeds, algo=algo, env=env)
    tabulate()
    found = [float(row["iqm"]) for row in read_table(tmp_path, "aggregate")]
    assert found == pytest.approx([0.5, 0.5])


def test_the_bootstrap_repeats_itself_whatever_the_order_of_the_runs():
    assert iqm_with_interval(TEN) == iqm_with_interval(TEN[::-1])


def test_the_probability_of_improvement_is_the_mann_whitney_statistic():
    first, second = [TEN, [1, 2, 2]], [[11.0, 0, 9], [2, 0, 5, 2]]
    shares = [
        stats.mannwhitneyu(x, y).statistic / len(x) / len(y)
        for x, y in zip(first, second, strict=True)
    ]
    assert probability_of_improvement(first, second).value == pytest.approx(np.mean(shares))
    assert probability_of_improvement([[3]], [[1, 3]]) == (0.75, None, None)


def test_its_interval_agrees_with_every_resample_written_out():
    first, second = [[1, 4, 6], [10, 30]], [[2, 4, 5], [20, 25]]
    shares = [
        [share_won(*drawn) for drawn in every_resample(*pair)]
        for pair in zip(first, second, strict=True)
    ]
    _, *bounds = probability_of_improvement(first, second)
    assert_are_the_percentiles(bounds, np.add.outer(*shares) / 2, 0.012)


def test_envs_count_alike_whatever_their_scale(tmp_path, tabulate):
    write_seeds(tmp_path, [0, 4], algo="a2c", env="Small-v0")
    write_seeds(tmp_path, [6, 10], algo="ppo", env="Small-v0")
    write_seeds(tmp_path, [-3000, -1400], algo="a2c", env="Large-v0")
    write_seeds(tmp_path, [-2000, -1000], algo="ppo", env="Large-v0")
    tabulate()
    # Normalised, ppo has 0.6, 1 and 0.5, 1; a2c has 0, 0.4 and 0, 0.8.
    fields = ("envs", "runs", "iqm", "iqm_ci_low", "iqm_ci_high")
    found = {row["variant"]: numbers(row, *fields) for row in read_table(tmp_path, "aggregate")}
    assert found == {
        "ppo": pytest.approx([2, 4, 0.8, 0.55, 1]),
        "a2c": pytest.approx([2, 4, 0.2, 0, 0.6]),
    }
    (pair,) = read_table(tmp_path, "improvement")
    assert (pair["x"], pair["y"], float(pair["probability"])) == ("ppo", "a2c", (1 + 0.75) / 2)


def test_variants_are_compared_on_the_envs_that_they_share(tmp_path, tabulate):
    write_seeds(tmp_path, [1, 2], algo="dqn", env="Discrete-v0")
    write_seeds(tmp_path, [3, 4], algo="ppo", env="Discrete-v0")
    write_seeds(tmp_path, [10, 30], algo="ppo", env="Box-v0")
    write_seeds(tmp_path, [20, 90, 100], algo="sac", env="Box-v0")
    tabulate()
    assert [row["variant"] for row in read_table(tmp_path, "aggregate")] == ["ppo"]
    pairs = {
        (row["x"], row["y"]): numbers(row, "envs", "x_runs", "y_runs", "probability")
        for row in read_table(tmp_path, "improvement")
    }
    assert pairs == {("sac", "ppo"): pytest.approx([1, 3, 2, 5 / 6]), ("ppo", "dqn"): [1, 2, 2, 1]}
