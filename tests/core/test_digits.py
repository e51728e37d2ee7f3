"""Scores are shown with about four significant digits."""

import math

import pytest

from rl_runner.core.digits import score_text
from rl_runner.evaluation.scores import describe_evaluation


@pytest.mark.parametrize(
    ("numbers", "text"),
    [
        ([-0.135], "-0.1350"),
        ([-0.079], "-0.07900"),
        ([-30174.123456], "-30174"),
        ([500], "500.0"),
        ([-0.0], "0.0"),
        ([3.21987e-7], "3.220e-07"),
        ([-4.2e12], "-4.200e+12"),
        ([math.nan], "nan"),
        ([-math.inf], "-inf"),
        ([-0.001, [250]], "0.0"),
        ([1.23456, [math.nan, 1]], "1.235"),
    ],
)
def test_a_score_of_any_size(numbers, text):
    assert score_text(*numbers) == text


def test_an_evaluations_line():
    metrics = {"eval_return_mean": -0.135, "eval_return_std": 0.0123, "eval_episodes": 1000}
    assert describe_evaluation(metrics | {"eval_success_rate": 0.996}) == (
        "evaluation return -0.1350 ± 0.0123 over 1000 episodes, success 99.6%"
    )


def test_the_line_names_an_info_that_never_came():
    metrics = {"eval_return_mean": 1, "eval_return_std": 0, "eval_episodes": 1}
    metrics |= {f"eval_info_{name}_mean": 0 for name in ("cots_sum", "cost_sum", "cost_max")}
    assert describe_evaluation(metrics).endswith("over 1 episode, cots was in no info")
