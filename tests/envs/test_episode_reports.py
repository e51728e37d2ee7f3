"""What is said of an episode beside its return: numbers in `info`, success, and being cut."""

import numpy as np
import pytest

from rl_runner.envs.episodes import info_numbers
from tests.experiment.interruptions import train_through, train_until, walk_config
from tests.tiny_envs import Clock

A2C = "algo=a2c algo.num_steps=5"  # whole rollouts fill a small budget exactly
ENDLESS = f"{A2C} env.id=tests.tiny_envs:Clock env.length=-1 env.disable_env_checker=true"
REPORTER = f"{A2C} env.id={__name__}:Reporter env.disable_env_checker=true"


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


class Costly(Clock):
    """Episodes of 5 steps. Steps 2 and 3 cost 2,000 and 350. `sparse` names no other cost."""

    def __init__(self, sparse=False, free_every=0):
        super().__init__(length=5)
        self.sparse, self.free_every = sparse, free_every

    def step(self, action):
        *outcome, _ = super().step(action)
        is_free = self.free_every and len(self.draws) % self.free_every == 0
        cost = 0 if is_free else {2: 2000, 3: 350.0}.get(int(self.observation[0]), 0)
        return *outcome, {"cost": cost} if cost or not self.sparse else {}


class SavedCostly(Costly):
    def state_dict(self):
        return {"observation": self.observation}

    def load_state_dict(self, state):
        self.observation[:] = state["observation"]


def test_a_cost_that_falls_due_on_some_steps_is_summed(cli):
    outcome = cli.small(f"{A2C} env.id={__name__}:Costly log_info=[cost]")
    names = ("info_cost", "info_cost_sum", "info_cost_max")
    assert [outcome.run.values(name) for name in names] == [[0] * 8, [2350] * 8, [2000] * 8]
    assert [outcome.result["metrics"][f"eval_{name}_mean"] for name in names] == [0, 2350, 2000]


def test_an_episode_that_names_no_cost_counts_as_free(cli):
    line = f"{A2C} env.id={__name__}:Costly env.sparse=true env.free_every=2 log_info=[cost]"
    outcome = cli.small(f"{line} eval_episodes=4")
    assert outcome.run.values("info_cost_sum") == [2350, 0] * 4
    assert outcome.result["metrics"]["eval_info_cost_sum_mean"] == 1175
    assert "warning" not in outcome.stderr


@pytest.mark.parametrize("env", ["SavedCostly", "Costly"])
def test_an_episodes_sum_goes_on_across_a_resume(workdir, env):
    fields = {"env_id": f"{__name__}:{env}", "env_kwargs": {}, "log_info": ["cost"], "num_envs": 1}
    config = walk_config("a2c", "run", total_timesteps=24, **fields)
    train_until(config, 7)
    assert train_through(config).values("info_cost_sum") == [2350] * 4


def test_the_log_says_so_if_no_update_was_made(cli):
    line = "algo=dqn env.id=tests.tiny_envs:Clock algo.learning_starts="
    logs = [(cli.train(f"{line}{n}").path / "run.log").read_text() for n in (50, 30)]
    assert ["No update was made" in log for log in logs] == [True, False]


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
        pytest.param("eval_max_steps=null", 27_000, 1, marks=pytest.mark.slow),
        ("eval_max_steps=7 eval_episodes=3 num_envs=2", 7, 3),
        ("eval_max_steps=7 env.max_episode_steps=9", 7, 1),
        ("eval_max_steps=7 env.length=7", 7, None),
    ],
)
def test_evaluation_stops_at_a_cap_and_says_how_many_it_cut(cli, line, length, cut):
    outcome = cli.small(f"{ENDLESS} algo.hidden_sizes=[] {line}")
    metrics = outcome.result["metrics"]
    assert metrics["eval_length_mean"] == metrics["eval_return_mean"] == length
    assert (metrics["eval_episodes"], metrics.get("eval_episodes_cut")) == (cut or 1, cut)
    assert (f"{cut} cut at the step cap (eval_max_steps)" in outcome.stderr) == bool(cut)
