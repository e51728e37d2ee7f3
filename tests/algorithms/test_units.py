"""Under the working defaults, learning is the same in any units."""

import zlib
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest
import torch
from gymnasium.vector.utils import concatenate, create_empty_array

from rl_runner import TrainConfig, load
from rl_runner.api.agent import Agent
from rl_runner.deploy.export import export_policy
from rl_runner.registry import get_algorithm_spec
from tests.algorithms import unit_envs
from tests.algorithms.unit_envs import Units
from tests.conftest import RunFiles
from tests.experiment.interruptions import outcome_of, train_through, train_until
from tests.manual import example
from tests.quick import named
from tests.tiny_envs import ALGORITHMS_AND_KINDS, is_on_policy

pytestmark = [pytest.mark.usefixtures("workdir"), pytest.mark.filterwarnings("error::UserWarning")]

FEWEST_UPDATES = 24
# Only sizes and budgets. Each applies to every algorithm that has the setting.
TINY = {
    "hidden_sizes": [12],
    "critic_hidden_sizes": [12],
    "batch_size": 16,
    "minibatch_size": 8,
    "learning_starts": 24,
    "train_frequency": 3,
    "gradient_steps": 1,
    "target_update_interval": 20,
    "num_steps": 4,
    "update_epochs": 1,
}
READINGS = np.random.default_rng(0).uniform(-1.5, 1.5, (50, unit_envs.READINGS))


def config_in(units, algo, kind, env="Cart", settings=(), env_kwargs=(), **fields):
    fields = {
        "env_id": f"{unit_envs.__name__}:{env}",
        "env_kwargs": {"units": list(units), "kind": kind, **dict(env_kwargs)},
        "total_timesteps": 120 * fields.get("num_envs", 1),
        "eval_interval": 60 * fields.get("num_envs", 1),
        "eval_episodes": 2,
        "log_interval": 40,
        "compile": False,
        **fields,
    }
    chosen = Agent(TrainConfig(**fields)).config.algo if algo == "auto" else algo
    known = get_algorithm_spec(chosen).settings
    tiny = {name: value for name, value in TINY.items() if hasattr(known, name)}
    if not is_on_policy(chosen):
        tiny["train_frequency"] *= fields.get("num_envs", 1)
    return TrainConfig(algo=algo, algo_kwargs=tiny | dict(settings), **fields)


class Learned(NamedTuple):
    """All in plain units."""

    actions: list
    returns: list
    weights: list


def observations_for(config):
    """The same readings in the units of that run's env, and those units."""
    name = config.env_id.rpartition(":")[2]
    plain = {"Carts": "Cart", "TensorCart": "Cart"}.get(name, name)
    env = getattr(unit_envs, plain)(**config.env_kwargs)
    each = [env.observation(env.units.shown(readings)) for readings in READINGS]
    space = env.observation_space
    return concatenate(space, each, create_empty_array(space, len(each))), env.units


def weights_of(agent):
    return torch.cat([p.detach().flatten() for p in agent.algorithm.policy.parameters()])


def learned_under(config):
    agent = Agent(config)
    before = weights_of(agent)
    run = RunFiles(agent.learn().run_dir)
    assert agent.algorithm.gradient_steps >= FEWEST_UPDATES
    assert (weights_of(agent) != before).float().mean() > 0.1
    assert run.config["compile"] is config.compile
    assert run.checkpoint()["native"]["obstacle"] is None
    observations, units = observations_for(config)
    names = ("episode_return", "eval_return_mean", "eval_return_std")
    assert all(map(run.values, names))
    returns = [value / units.reward for name in names for value in run.values(name)]
    actions = units.meant(agent.act(observations)[0])
    return Learned(actions.tolist(), returns, weights_of(agent).tolist())


def seed_of(*case):
    return zlib.crc32(repr(case).encode())


def assert_learns_the_same(seed, *arguments, powers=(1, -1), **fields):
    """Each unit meets its inverse, so that one of the two is small and the other large."""
    first, *others = (
        learned_under(config_in((seed, power), *arguments, **fields)) for power in powers
    )
    for other in others:
        assert other.actions == first.actions
        assert other.returns == first.returns
        assert other.weights == first.weights
    return first


@pytest.fixture
def own_methods(module):
    module("my_method", example("own-method", "class MySAC"))
    module("soft_q", example("own-method", "class SoftQ("))


OTHERS = [
    ("auto", "discrete"),
    ("auto", "bounded"),
    ("my_method:MySAC", "bounded"),
    ("soft_q:SoftQ", "discrete"),
]
EVERY_METHOD = [*ALGORITHMS_AND_KINDS, *OTHERS]
ONE_OF_EACH_FAMILY = [
    *((algo, "bounded") for algo in ("ppo", "td3", "xqc")),
    *((algo, "discrete") for algo in ("dqn", "pqn")),
]


@pytest.mark.usefixtures("own_methods")
@pytest.mark.parametrize(("algo", "kind"), named(EVERY_METHOD, ONE_OF_EACH_FAMILY))
def test_every_algorithm_ends_with_the_same_actions_in_drawn_units(algo, kind):
    learned = assert_learns_the_same(seed_of(algo, kind), algo, kind)
    assert len(set(learned.returns)) > 10


@pytest.mark.slow
@pytest.mark.usefixtures("own_methods")
@pytest.mark.parametrize(("algo", "kind"), EVERY_METHOD)
def test_and_in_plain_units_and_the_most_extreme_ones(algo, kind):
    assert_learns_the_same(None, algo, kind, powers=(0, 1, -1))


def test_the_papers_settings_do_depend_on_units():
    configs = (config_in((0, power), "ppo", "bounded", preset="paper") for power in (0, 1))
    plain, drawn = map(learned_under, configs)
    assert not np.allclose(plain.actions, drawn.actions, atol=0.01)


@pytest.mark.usefixtures("own_methods")
@pytest.mark.parametrize(("algo", "kind"), named(EVERY_METHOD, [("xqc", "bounded")]))
def test_with_offsets_it_is_the_same_to_rounding(algo, kind):
    configs = (config_in((seed_of(algo, kind), power, True), algo, kind) for power in (0, 1))
    plain, shifted = map(learned_under, configs)
    np.testing.assert_allclose(shifted.actions, plain.actions, atol=2e-3)
    np.testing.assert_allclose(shifted.returns, plain.returns, atol=2e-3)


GOALS = {"env": "CartWithGoals", "settings": {"her": "future"}}
FEATURES = {
    "hindsight": GOALS | {"env_kwargs": {"missed": -1}},
    "hindsight alone pays": GOALS | {"env_kwargs": {"beyond": 7}},
    "n steps": {"settings": {"n_step": 4}, "num_envs": 2},
    "priorities": {"settings": {"prioritized": True}},
    "memory": {"settings": {"recurrent": "gru", "recurrent_size": 4}},
    "several envs": {"num_envs": 3},
    "workers": {"num_envs": 2, "env_workers": 1},
    "a vector env": {"env": "Carts", "num_envs": 3},
    "a tensor env": {"env": "TensorCart", "num_envs": 49},
    "a dict": {"env": "CartInParts"},
    "a grid": {"env": "CartOnAGrid", "settings": {"encoder": "cnn"}},
    "native code": {"compile": True},
    "a native tensor env": {"env": "TensorCart", "num_envs": 3, "compile": True},
}
KINDS = {"ppo": "bounded", "dqn": "discrete", "rainbow": "discrete", "xqc": "bounded"}
WITH_FEATURES = [
    (algo, name)
    for name, feature in FEATURES.items()
    for algo in KINDS
    if all(hasattr(get_algorithm_spec(algo).settings, key) for key in feature.get("settings", ()))
    and (algo != "rainbow" or "settings" in feature)
    and (algo == "ppo" or name not in ("workers", "a native tensor env"))
]
QUICK_FEATURES = [("dqn", "hindsight alone pays")]


@pytest.mark.parametrize(("algo", "feature"), named(WITH_FEATURES, QUICK_FEATURES))
def test_it_holds_with_each_feature(algo, feature):
    seed = None if "hindsight" in feature else seed_of(algo, feature)
    learned = assert_learns_the_same(seed, algo, KINDS[algo], **FEATURES[feature])
    assert any(learned.returns) == (feature != "hindsight alone pays")


@pytest.mark.slow
@pytest.mark.parametrize("preset", [None, "paper"])
def test_rewards_that_only_hindsight_pays_are_learned_from(preset):
    feature = FEATURES["hindsight alone pays"]
    agent = Agent(config_in((None, -1), "xqc", "bounded", preset=preset, **feature))
    rewards, update = [], agent.algorithm.update
    agent.algorithm.update = lambda batch: (rewards.extend(batch.rewards.tolist()), update(batch))[
        1
    ]
    agent.learn()
    assert min(rewards) == 0
    assert 0.01 < max(rewards) <= 10


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["ppo", "dqn", "xqc"])
def test_it_holds_from_a_parent_and_across_a_resume(algo):
    def child_in(power):
        config = config_in((seed_of(algo), power), algo, KINDS[algo])
        parent = train_through(replace(config, total_timesteps=40, run_dir=f"parent{power}"))
        return replace(config, init_from=str(parent.path), seed=1, run_dir=f"child{power}")

    child, inverse = child_in(1), child_in(-1)
    assert learned_under(child) == learned_under(inverse)
    stopped = replace(child, run_dir="stopped")
    train_until(stopped, 17)  # before the first update of replay
    train_until(stopped, 71)
    assert outcome_of(train_through(stopped)) == outcome_of(RunFiles(child.run_dir))


@pytest.mark.slow
@pytest.mark.parametrize("export_format", ["onnx", "pt2"])
@pytest.mark.parametrize("units", [(None, -1), (None, 1), (0, 1, True)], ids=str)
def test_an_export_acts_in_the_envs_units(export_format, units, tmp_path):
    config = config_in(units, "xqc", "bounded")
    agent = load(train_through(config).path)
    path = export_policy(agent.algorithm, tmp_path, export_format)
    observations, meant = observations_for(config)[0], Units(*units).meant
    if export_format == "onnx":
        session = pytest.importorskip("onnxruntime").InferenceSession(path)
        (actions,) = session.run(None, {"observation": observations})
    else:
        actions = torch.export.load(path).module()(torch.tensor(observations)).numpy()
    expected = meant(agent.predict(observations))
    np.testing.assert_allclose(meant(actions), expected, atol=1e-4)
    assert expected.std(axis=0).min() > 1e-3


def test_the_display_best_and_stop_at_go_by_a_return_of_1e_minus_9(cli):
    env = f"env.id={unit_envs.__name__}:Cart env.kind=bounded env.units=[null,-1]"
    line = f"algo=a2c {env} algo.num_steps=4 total_timesteps=32 eval_interval=8 compile=false"
    outcome = cli.small(line)
    returns, steps = (
        [row[name] for row in outcome.run.rows("eval_return_mean")]
        for name in ("eval_return_mean", "global_step")
    )
    assert -1e-7 < min(returns) < max(returns) < 0
    assert all(f"evaluation return {each:.3e}" in outcome.stderr for each in returns)
    assert outcome.run.checkpoint("best")["metrics"]["eval_return_mean"] == max(returns)
    stopped = cli.train(f"{line} stop_at.eval_return_mean={max(returns)!r}")
    assert stopped.record["global_step"] == steps[returns.index(max(returns))]
    missed = cli.train(f"{line} stop_at.eval_return_mean={max(returns) * 0.999!r}")
    assert missed.record["global_step"] == 32


@pytest.mark.parametrize("compile", named([False, True], [False]))
def test_the_networks_see_relabelled_goals_although_the_envs_goal_is_fixed(compile):
    settings = {"her": "future", "hidden_sizes": [8], "batch_size": 8, "learning_starts": 40}
    fields = {"total_timesteps": 60, "eval_interval": 0, "eval_episodes": 1, "compile": compile}
    env = {"env_id": "tests.data.goal_envs:Corridor", "env_kwargs": {"far": 9}}
    agent = Agent(TrainConfig(algo="dqn", algo_kwargs=settings, **env, **fields))
    assert "slower" not in (agent.learn().run_dir / "run.log").read_text()
    goals = np.float64([[-2], [0], [1], [9]])
    _, seen = agent.algorithm.prepare({"achieved_goal": 0 * goals, "desired_goal": goals}).T
    assert (seen.diff() > 0.1).all()
    assert seen.abs().max() < 10
