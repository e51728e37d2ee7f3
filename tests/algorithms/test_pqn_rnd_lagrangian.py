"""The three algorithms that are written as a user would write them."""

import ast
import csv
import inspect
import json
from pathlib import Path
from statistics import median

import pytest
import torch
from gymnasium.spaces import Box, Discrete

from rl_runner import algorithms, load_config, models, train
from rl_runner.algorithms import PPORND, PQN, PPOLagrangian, Rollout, RolloutBatch
from rl_runner.api.agent import Agent
from rl_runner.evaluation.evaluator import Evaluator
from tests.algorithms import method_envs
from tests.algorithms.demanding_runs import give_outputs, require_exact_resumes
from tests.algorithms.method_envs import Throttle
from tests.algorithms.method_runs import config
from tests.conftest import RunFiles
from tests.quick import named
from tests.training.watching import make_constant, watch

pytestmark = pytest.mark.usefixtures("workdir")

NAMES = {PQN: "pqn", PPORND: "ppo_rnd", PPOLagrangian: "ppo_lagrangian"}
SEEDS = (1, 2, 3)
ENVS = method_envs.__name__


def column(*values):
    return torch.tensor(values)[:, None]


def three_steps(**extras):
    """Of one env, whose second step terminates. Each step's place is its observation."""
    places = column(0.0, 1, 2)[..., None]
    return Rollout(
        places, column(0, 0, 0), column(0.0, 0, 0), column(1.0, 2, 4), column(1.0, 1, 1),
        places + 1, column(1.0, 0, 2), column(False, True, False), column(False, False, False),
        column(True, True, True), extras,
    )  # fmt: skip


OF_REWARDS = torch.tensor([0.5 + 0.25, 1, 4])  # with gamma and lambda 1/2


def small(kind, **settings):
    return kind(
        Box(0, 9, (1,)), Discrete(2), hidden_sizes=[], gamma=0.5, gae_lambda=0.5, **settings
    )


@pytest.mark.parametrize(("kind", "most"), [(PQN, 120), (PPORND, 100), (PPOLagrangian, 100)])
def test_each_is_short_and_uses_public_names_only(kind, most):
    source = Path(inspect.getfile(kind)).read_text()
    assert len(source.splitlines()) < most
    public = {*algorithms.__all__, *models.__all__}
    public |= {
        getattr(algorithms, name).settings_class.__name__ for name in ("PPO", "MinibatchAlgorithm")
    }
    nodes = list(ast.walk(ast.parse(source)))
    imports = [
        n for n in nodes if isinstance(n, ast.ImportFrom) and n.module.startswith("rl_runner")
    ]
    assert {alias.name for node in imports for alias in node.names} <= public
    used = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    assert {name for name in used if name.startswith("_")} <= {"_replace"}


@pytest.mark.parametrize("is_masked", [False, True])
def test_pqns_targets_by_hand(is_masked):
    settings = {"gamma": 0.5, "gae_lambda": 0.5, "learning_rate": 0, "action_mask": is_masked}
    agent = Agent(config(PQN, settings=settings, algo="pqn", num_envs=1, total_timesteps=8))
    give_outputs(agent.algorithm.network.action_stream.layers[-1], 4.0, 8.0)
    (batch,) = watch(agent).batches
    after_one = 4 if is_masked else 8  # the mask forbids the better action after a first step

    def returns(third):
        second = 20 + 0.5 * (0.5 * third + 0.5 * 8)
        return [10 + 0.5 * (0.5 * second + 0.5 * after_one), second, third]

    unfinished = [10 + 0.5 * (0.5 * 24 + 0.5 * after_one), 20 + 0.5 * 8]
    assert batch.returns.tolist() == returns(30) + returns(30 + 0.5 * 8) + unfinished
    assert not (is_masked and batch.actions[1::3].any())


def test_pqns_loss_by_hand():
    pqn = small(PQN)
    give_outputs(pqn.network, 1.0, 3.0)
    batch = RolloutBatch(
        torch.zeros(3, 1),
        torch.tensor([0, 1, 1]),
        None,
        None,
        torch.tensor([2.0, 6, 99]),
        torch.tensor([True, True, False]),
    )
    assert pqn.compute_loss(batch) == {"loss": (1 + 9) / 4, "q_value_mean": 2, "target_mean": 4}


def test_pqn_refuses_what_it_has_no_use_for(cli):
    for setting in ("recurrent=gru", "ent_coef=0.1", "critic_only=[a]"):
        assert "does not apply to PQN" in cli.refusal(f"algo=pqn env=cartpole algo.{setting}")


@pytest.mark.parametrize("is_relative", [False, True])
def test_rnds_advantages_by_hand(is_relative):
    rnd = small(PPORND, rnd_features=1, bonus_gamma=0.5, relative_bonus=is_relative)
    make_constant(rnd.random_network, 0), make_constant(rnd.bonus_critic, 2)
    make_constant(rnd.predictor, 0), rnd.predictor.layers[0].weight.detach().fill_(1)
    batch = rnd.prepare_rollout(three_steps())
    # The surprises are 1, 4 and 9, and their running sums 1, 4.5 and 11.25.
    bonus = torch.tensor([1.0, 4, 9]) / torch.tensor([1, 4.5, 11.25]).std(correction=0)
    errors = bonus + 0.5 * 2 - 2
    of_bonus = torch.tensor([[1, 1 / 4, 1 / 16], [0, 1, 1 / 4], [0, 0, 1]]) @ errors  # past the end
    torch.testing.assert_close(batch.advantages, OF_REWARDS + 0.5 * of_bonus)
    torch.testing.assert_close(batch.returns, OF_REWARDS + 1)
    torch.testing.assert_close(batch.extras["bonus_returns"], of_bonus + 2)
    assert rnd.compute_loss(batch)["surprise"].item() == pytest.approx(14 / 3)


def test_the_constrained_advantages_by_hand():
    gains = {"proportional_gain": 1, "integral_gain": 0.5, "cost_margin": 0}
    agent = small(PPOLagrangian, cost_limit=2, **gains)
    make_constant(agent.cost_critic, 1)
    batch = agent.prepare_rollout(three_steps(cost=column(2.0, 6, 3)))
    multiplier = 1.5 * (8 - 2) / 8  # one episode has ended, at a cost of 8
    costs = torch.tensor([2.0, 6, 3]) / torch.tensor([2.0, 7, 3]).std(correction=0)
    of_costs = torch.stack([costs[0] - 0.5 + (costs[1] - 1) / 4, costs[1] - 1, costs[2] - 0.5])
    assert (agent.multiplier, agent.open_costs) == (multiplier, 3)
    torch.testing.assert_close(
        batch.advantages, (OF_REWARDS - multiplier * of_costs) / (1 + multiplier)
    )
    torch.testing.assert_close(batch.returns, OF_REWARDS + 1)
    torch.testing.assert_close(batch.extras["cost_returns"], of_costs + 1)
    assert agent.episode_cost(three_steps(cost=column(1.0, 1, 5))) == 3 + 2


@pytest.mark.parametrize("unit", [1, 1e-6])
def test_the_multiplier_by_hand_in_any_unit(unit):
    gains = {"proportional_gain": 1, "integral_gain": 0.5, "derivative_gain": 2, "cost_margin": 0.5}
    agent, found = small(PPOLagrangian, cost_limit=20 * unit, **gains), []
    for cost in (5, 35, 0, 0, 0):
        agent.steer(cost * unit)
        found.append(agent.multiplier.item())
    integral = 0.5 * 25 / 20  # it aims at 10, and the smoothed costs are 5, 20, 10, 5 and 2.5
    assert found == pytest.approx([0, 10 / 20 + integral + 2 * 15 / 20, integral - 0.5, 0, 0])


@pytest.mark.parametrize(
    ("kind", "settings", "native"),
    named(
        [
            *((kind, {"action_mask": True}, native) for kind in NAMES for native in (False, True)),
            *(
                (kind, {"action_mask": True, "recurrent": "gru"}, True)
                for kind in (PPORND, PPOLagrangian)
            ),
        ],
        [(kind, {"action_mask": True}, False) for kind in NAMES],
    ),
    ids=str,
)
def test_they_resume_exactly(kind, settings, native):
    require_exact_resumes(
        config(
            kind,
            settings=settings,
            algo=NAMES[kind],
            preset=None,
            total_timesteps=144,
            compile=native,
        )
    )


@pytest.fixture
def scripted(monkeypatch):
    """Makes the evaluations give these returns and costs in turn, and then the last again."""

    def script(*outcomes):
        pending, evaluate = list(outcomes), Evaluator.evaluate

        def scripted_evaluate(*arguments, **keywords):
            score, cost = pending.pop(0) if len(pending) > 1 else pending[0]
            own = {"eval_return_mean": score, "eval_info_cost_sum_mean": cost}
            return evaluate(*arguments, **keywords) | own

        monkeypatch.setattr(Evaluator, "evaluate", scripted_evaluate)

    return script


def limited(**fields):
    own = {"algo": "ppo_lagrangian", "total_timesteps": 96, "eval_interval": 24}
    return config(PPOLagrangian, settings={"cost_limit": 5}, **own | fields)


@pytest.mark.parametrize(
    ("outcomes", "best", "finding"),
    [
        (
            [(9, 6), (2, 5), (1, 0), (8, 7)],
            48,
            "cost is 7 against 5): use `mode=eval checkpoint=best`",
        ),
        ([(9, 9), (2, 8), (1, 6), (8, 7)], 72, "cost is 7 against 5): try `total_timesteps="),
        ([(9, 9), (2, 8), (1, 6), (8, 5.2)], 96, None),
    ],
)
def test_the_best_policy_keeps_the_limit_or_comes_nearest(scripted, outcomes, best, finding):
    scripted(*outcomes)
    result = train(limited())
    assert RunFiles(result.run_dir).checkpoint("best")["global_step"] == best
    found = [each for each in result.findings if "limit" in each]
    assert [finding in each for each in found] == [True] * bool(finding)
    assert f"cost {outcomes[0][1]} (limit 5)" in (result.run_dir / "run.log").read_text()


def test_a_goal_counts_only_within_the_limit(scripted):
    scripted((9, 6), (9, 5))
    assert train(limited(stop_at={"eval_return_mean": 8})).metrics["global_step"] == 48


def test_a_report_has_the_cost_beside_the_return(cli):
    for algo, limit in (("ppo", ""), ("ppo_lagrangian", 5), ("ppo_lagrangian", 7)):
        line = f"algo={algo} env.id={ENVS}:Metered log_info=[cost] algo.num_steps=8"
        cli.train(line + f" algo.cost_limit={limit}" * bool(limit), f"run_dir=all/{algo}{limit}")
    assert cli("report run_dir=all").status == 0
    rows = list(csv.DictReader(Path("all/report/summary.csv").read_text().splitlines()))
    assert sorted((row["cost"], row["cost_limit"]) for row in rows) == [
        ("6.0", ""),
        ("6.0", "5.0"),
        ("6.0", "7.0"),
    ]
    assert json.loads(Path("all/ppo_lagrangian5/run.json").read_text())["limits"] == {"cost": 5}


def test_every_score_that_is_printed_has_its_cost_and_limit(cli):
    line = f"algo=ppo_lagrangian env.id={ENVS}:Metered algo.num_steps=8 algo.cost_limit=5"
    said = cli.small(line, "eval_random=true", "run_dir=one").stderr
    said += cli("mode=eval run_dir=one log_info=[spike]").stderr
    scores = [each for each in said.splitlines() if " over " in each and "return " in each]
    assert {"Finished", "Random", "evaluation"} <= {each.split()[0] for each in scores}
    assert all("cost 6 (limit 5)" in each for each in scores)


def test_a_study_is_refused(cli):
    assert "breaks the limit on cost" in cli.refusal(
        f"tune algo=ppo_lagrangian env.id={ENVS}:Metered"
    )


def results_of(line):
    words = (*line.split(), "eval_interval=0", "eval_episodes=200")
    return [RunFiles(train(load_config(*words, f"seed={seed}")).run_dir) for seed in SEEDS]


def median_of(runs, metric="eval_return_mean"):
    print(metric, values := [run.record["metrics"][metric] for run in runs])
    return median(values)


@pytest.mark.scores
@pytest.mark.parametrize(("env", "goal"), [("cartpole", 475), ("acrobot", -90)])
def test_pqn_meets_the_goal(env, goal):
    assert median_of(results_of(f"algo=pqn env={env}")) >= goal


@pytest.mark.scores
def test_rnd_finds_the_reward_that_ppo_never_sees():
    plain, curious = (
        results_of(f"algo={algo} env.id={ENVS}:Serpentine") for algo in ("ppo", "ppo_rnd")
    )
    print(paid := [sum(run.values("episode_return")) for run in plain])
    assert median(paid) == 0
    assert median_of(curious) == 1


@pytest.mark.scores
@pytest.mark.parametrize(("rewards", "costs"), [(1, 1), (1e-3, 1e4)])
def test_the_constrained_agent_ends_near_its_limit_and_the_best_return(rewards, costs):
    units = f"env.reward_unit={rewards} env.cost_unit={costs}"
    runs = results_of(
        f"algo=ppo_lagrangian env.id={ENVS}:Throttle {units} algo.cost_limit={2.5 * costs}"
    )
    assert median_of(runs, "eval_info_cost_sum_mean") == pytest.approx(2.5 * costs, rel=0.1)
    assert median_of(runs) == pytest.approx(Throttle.best_return(2.5) * rewards, rel=0.1)


@pytest.mark.scores
def test_it_keeps_a_battery_to_half_the_free_agents_wear():
    env, cost = "env.id=tests.benchmarks.first_runs.plants:Battery", "eval_info_cost_sum_mean"
    limit = median_of(results_of(f"algo=ppo {env} log_info=[cost]"), cost) / 2
    runs = results_of(f"algo=ppo_lagrangian {env} algo.cost_limit={limit}")
    assert median_of(runs) > 1
    assert median_of(runs, cost) <= limit
