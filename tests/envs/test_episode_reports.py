"""What is said of an episode beside its return: numbers in `info`, success, and being cut."""

import numpy as np
import pytest

from rl_runner.envs.episodes import info_numbers
from tests.tiny_envs import Clock

ENDLESS = "algo=a2c env.id=tests.tiny_envs:Clock env.length=-1 env.disable_env_checker=true"
REPORTER = f"algo=a2c env.id={__name__}:Reporter env.disable_env_checker=true"


class Reporter(Clock):
    """Episodes of 2 steps. Every fourth says that it succeeded, and the others say nothing."""

    def __init__(self):
        super().__init__(length=2)

    def step(self, action):
        *outcome, _ = super().step(action)
        info = {"steps": len(self.actions), "costs": {"fuel": np.float32(1.5)}, "text": "hello"}
        return *outcome, info | ({"is_success": np.True_} if len(self.draws) % 4 == 0 else {})


def test_named_numbers_and_success_are_logged_for_training_and_evaluation(cli):
    outcome = cli.small(f"{REPORTER} eval_episodes=4 log_info=[steps,costs.fuel,text]")
    run, metrics = outcome.run, outcome.result["metrics"]
    assert run.values("info_steps") == list(range(2, 41, 2))
    assert run.values("info_costs.fuel") == [1.5] * 20
    assert (metrics["eval_info_steps_mean"], metrics["eval_info_costs.fuel_mean"]) == (5, 1.5)
    assert (metrics["success_rate"], metrics["eval_success_rate"]) == (0.25, 0.25)
    assert outcome.stderr.count("no number named") == outcome.stderr.count("named text") == 1


def test_an_env_that_never_says_has_no_success_rate(cli):
    metrics = cli.small(f"{ENDLESS} env.length=3").result["metrics"]
    assert [name for name in metrics if "success" in name or "cut" in name] == []


@pytest.mark.parametrize("value", [None, "3", [1, 2], np.zeros(0), {"a": 1}, np.nan, np.inf, 1j])
def test_what_is_not_one_finite_number_is_left_out(value):
    info = {"odd": value, "fine": np.array([2]), "a.b": 3}
    assert info_numbers(info, ["odd", "odd.x", "fine", "a.b"]) == {"info_fine": 2, "info_a.b": 3}


@pytest.mark.parametrize(
    ("line", "length", "cut"),
    [
        ("eval_max_steps=null", 27_000, 1),
        ("eval_max_steps=7 eval_episodes=3 num_envs=2", 7, 3),
        ("eval_max_steps=7 env.max_episode_steps=9", 7, 1),
        ("eval_max_steps=7 env.length=7", 7, None),
    ],
)
@pytest.mark.quick_one_in(3)
def test_evaluation_stops_at_a_cap_and_says_how_many_it_cut(cli, line, length, cut):
    outcome = cli.small(f"{ENDLESS} algo.hidden_sizes=[] {line}")
    metrics = outcome.result["metrics"]
    assert metrics["eval_length_mean"] == metrics["eval_return_mean"] == length
    assert (metrics["eval_episodes"], metrics.get("eval_episodes_cut")) == (cut or 1, cut)
    assert (f"{cut} cut at the step cap (eval_max_steps)" in outcome.stderr) == bool(cut)
