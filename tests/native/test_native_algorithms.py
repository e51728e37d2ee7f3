"""Every registered algorithm, natively against eagerly."""

import io
from dataclasses import replace
from itertools import product
from typing import get_args

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

from rl_runner import Callback, TrainConfig, load, load_config, train
from rl_runner.algorithms import ReplayBatch
from rl_runner.api.agent import Agent
from rl_runner.config.train_config import Origin
from rl_runner.experiment.planning import make_plan
from rl_runner.models.layers.mlp import Activation
from rl_runner.native.emit.cpp import Code
from rl_runner.native.runtime import backends
from rl_runner.native.runtime.backends import NativeBackend
from rl_runner.native.runtime.compiler import Compiler, find_compiler
from rl_runner.registry import get_algorithm_spec, list_algorithm_specs
from tests.quick import named
from tests.tiny_envs import (
    ALGORITHMS,
    ALGORITHMS_AND_KINDS,
    SOLVED,
    is_on_policy,
    made_up_rollout,
    tiny_config,
    where_known,
)

ACTIONS = {
    "discrete": Discrete(3, start=1),
    "multi_discrete": MultiDiscrete([2, 3]),
    "bounded": Box(-1, 3, (2,)),
    "unbounded": Box(-np.inf, np.inf, (2,)),
    "mixed": Dict(gear=Discrete(3, start=1), push=Box(-1, 3, (2,))),
}
VECTOR = Box(-9, 9, (3,))
MIXED = Dict(level=Discrete(4), place=Box(-9, 9, (1, 3), np.float64))
# Each applies to every algorithm that has the setting.
USUAL = {
    "hidden_sizes": [24, 10],
    "learning_rate": 3e-3,
    "update_epochs": 2,
    "minibatch_size": 10,
    "ent_coef": 0.01,
    "tau": 0.3,
    "target_update_interval": 40,
    "exploration_fraction": 0.3,
    "exploration_noise": 0.1,
}
UNUSUAL = {
    "normalize_observations": True,
    "robust_scaling": True,
    "norm": "rms",
    "learning_rate_schedule": "linear",
    "clip_coef_schedule": "linear",
    "minibatch_size": 19,  # leaves one row over
    "max_grad_norm": 0.1,
    "loss": "huber",
    "n_critics": 3,
    "alpha": "auto",
    "actor_has_target": False,
    "noise_type": "ou",
    **dict.fromkeys(("double", "dueling", "prioritized"), True),
}
ROWS = 20


def build(algo, kind, native, seed=0, observations=VECTOR, **settings):
    spec = get_algorithm_spec(algo)
    known = where_known(algo, USUAL | settings)
    algorithm = spec.algorithm(observations, ACTIONS[kind], seed=seed, **known)
    if algo in ("crossq", "xqc"):  # a bias before a norm has no gradient, and Adam magnifies noise
        algorithm.actor_optimizer.eps = algorithm.critic_optimizer.eps = 1e-3
    if algo == "xqc":  # its norms would saturate the tanh, however narrow the rows are
        algorithm.actor.network.norms[-1].weight.detach().fill_(0.3)
    algorithm.backend = NativeBackend(find_compiler()) if native else None
    return algorithm


def practise(algorithm, algo, turns=range(5)):
    """Act, learn and advance on made-up data. Returns all that came out, and the last state."""
    # Wide rows saturate the tanh of these two, where its log-probability magnifies rounding.
    scale, shift = (0.7, 0.3) if algo in ("crossq", "droq") else (2, 1)
    outputs = []
    for turn in turns:
        torch.manual_seed(turn)  # for dropout
        numbers = torch.randn(ROWS, 5, generator=torch.Generator().manual_seed(turn))
        rows, rewards, returns = numbers[:, :3] * scale + shift, numbers[:, 3], numbers[:, 4]
        if len(algorithm.observation_layout.leaves) > 1:
            rows = (torch.arange(ROWS) % 4, rows[:, None].double())
        observations = algorithm.observe(rows)
        chosen = algorithm.explore(observations)
        if is_on_policy(algo):
            batch = made_up_rollout(observations, chosen, rewards)._replace(returns=returns)
            outputs.append(algorithm.value(algorithm.prepare(rows)))
        else:
            following, discounts = algorithm.prepare(rows).flip(0), 0.9 * (returns < 1)
            weights = returns.sigmoid() if algorithm.settings.prioritization() else None
            # Cloning its own actions has no gradient, and Adam magnifies noise.
            shown = chosen[[1] + [0] * (ROWS - 1)] if algo == "bc" else chosen
            batch = ReplayBatch(observations, shown, rewards, following, discounts, weights)
        outputs.append((chosen, algorithm.to_env(batch.actions), algorithm.update(batch)))
        algorithm.advance(ROWS * (turn + 1), turn / 10)
    return outputs, tensors_in(algorithm.state_dict())


def tensors_in(state):
    if isinstance(state, dict):
        return {name: tensors_in(part) for name, part in state.items()}
    return state.clone() if isinstance(state, torch.Tensor) else None


def assert_agree(native, eager):
    torch.testing.assert_close(native, eager, rtol=2e-4, atol=2e-5)


@pytest.fixture
def codes(monkeypatch):
    """The code of every kernel that is traced."""
    found = []

    def record(graph):
        found.append(Code(graph))
        return found[-1]

    monkeypatch.setattr(backends, "Code", record)
    return found


EVERY_KIND = [(spec.name, kind) for spec in list_algorithm_specs() for kind in spec.action_kinds]
SETTINGS = {
    "usual": {},
    "unusual": UNUSUAL | {"observations": MIXED},
    "wide": {"hidden_sizes": [128, 128], "activation": "relu", "learning_rate": 3e-4},
    **{name: {"activation": name, "normalize_observations": True} for name in get_args(Activation)},
}
QUICK = [
    *((algo, kind, "usual") for algo, kind in dict(ALGORITHMS_AND_KINDS).items()),
    ("a2c", "discrete", "unusual"),
    ("a2c", "multi_discrete", "silu"),
    ("a2c", "unbounded", "tanh"),
    ("ppo", "mixed", "elu"),
]
EVERY_CASE = [(*pair, name) for pair, name in product(EVERY_KIND, SETTINGS)]


@pytest.mark.usefixtures("unoptimised")
@pytest.mark.parametrize(("algo", "kind", "settings"), QUICK)
def test_every_algorithm_is_lowered_rightly(algo, kind, settings, codes):
    test_native_and_eager_steps_agree_with_nothing_left_to_torch(algo, kind, settings, codes)


@pytest.mark.parametrize(
    ("algo", "kind", "settings"), named(EVERY_CASE, [("ddpg", "bounded", "wide")])
)
def test_native_and_eager_steps_agree_with_nothing_left_to_torch(algo, kind, settings, codes):
    native, eager = (build(algo, kind, native, **SETTINGS[settings]) for native in (True, False))
    assert_agree(practise(native, algo), practise(eager, algo))
    assert len(codes) >= 2  # it acts and it learns
    assert [name for code in codes for name in code.left_to_torch] == []


@pytest.mark.slow
@pytest.mark.parametrize(("algo", "kind"), ALGORITHMS_AND_KINDS)
@pytest.mark.parametrize(("saves", "loads"), [(True, False), (False, True), (True, True)])
def test_each_path_goes_on_from_the_state_of_either(algo, kind, saves, loads):
    original, restored = build(algo, kind, saves), build(algo, kind, loads, seed=1)
    practise(original, algo, range(3))
    practise(restored, algo, range(2))  # so that its kernels are bound before it loads
    torch.save(original.state_dict(), file := io.BytesIO())
    restored.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    found, expected = (practise(each, algo, range(3, 6)) for each in (restored, original))
    assert_agree(found, expected)
    if saves == loads:
        torch.testing.assert_close(found, expected, rtol=0, atol=0)


def short_config(algo, kind, folder, **overrides):
    """Episodes are cut by a time limit, and the last minibatch is short."""
    settings = {"normalize_observations": True, "learning_starts": 20, "minibatch_size": 24}
    known = {k: v for k, v in settings.items() if hasattr(get_algorithm_spec(algo).settings, k)}
    env_id = {"discrete": "MountainCar-v0", "bounded": "Pendulum-v1"}[kind]
    fields = {"total_timesteps": 448, "num_envs": 2, "eval_episodes": 1, "compile": True}
    return tiny_config(algo, folder, kind, known, env_id=env_id, **fields | overrides)


BIT_FLIPPING = {"env_id": "rl_runner.envs.small_tasks:BitFlipping", "env_kwargs": {"bits": 3}}
TENSOR_ENV = {"env_id": "rl_runner.envs.classic_tensors:CartPole"}
TAXI = {"env_id": load_config("algo=dqn", "env=taxi").env_id}
FEATURES = {
    "masks and memory": (
        "a2c",
        TAXI,
        {"action_mask": True, "recurrent": "gru", "recurrent_size": 4},
    ),
    "an LSTM": ("ppo", TENSOR_ENV, {"recurrent": "lstm", "recurrent_size": 4}),
    "masks in replay": ("dqn", TAXI, {"action_mask": True}),
    "hindsight": ("dqn", BIT_FLIPPING, {"her": "future"}),
    "priorities in a tensor env": ("dqn", TENSOR_ENV, {"prioritized": True, "n_step": 2}),
}


@pytest.mark.usefixtures("unoptimised")
@pytest.mark.parametrize(
    "feature", named(FEATURES, ["masks and memory", "hindsight", "priorities in a tensor env"])
)
def test_a_run_with_a_feature_stays_native_and_ends_with_eagers_weights(feature, tmp_path):
    algo, env, settings = FEATURES[feature]
    settings = (
        where_known(algo, {"hidden_sizes": [8], "batch_size": 8, "learning_starts": 16}) | settings
    )
    fields = {"total_timesteps": 48, "num_envs": 2, "eval_episodes": 1, "eval_max_steps": 5, **env}
    native, eager = (
        Agent(tiny_config(algo, tmp_path, "discrete", settings, compile=choice, **fields))
        for choice in (True, False)
    )
    before, used = tensors_in(native.algorithm.policy.state_dict()), set()

    class Watch(Callback):
        def on_update_end(self, progress, result):
            used.add(native.algorithm.backend)

    native.learn([Watch()])
    eager.learn()
    found, expected = (agent.algorithm.policy.state_dict() for agent in (native, eager))
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)
    assert not all(found[name].allclose(before[name], atol=1e-3) for name in before)
    (backend,) = used
    assert backend.history() == {"changes": 0, "obstacle": None}
    assert {routine.is_apart for routine in backend.routines} == {False}


WHOLE_RUNS = named(ALGORITHMS_AND_KINDS, quick=[("dqn", "discrete")])


@pytest.mark.slow
@pytest.mark.parametrize(("algo", "kind"), WHOLE_RUNS)
def test_a_native_run_repeats_exactly_on_a_cold_cache_or_a_warm_one(
    algo, kind, cache, tmp_path, run_files
):
    def outcome(**overrides):
        run = run_files(train(short_config(algo, kind, tmp_path, **overrides)).run_dir)
        assert run.config["compile"] is True
        return run.weights(), run.values("eval_return_mean")

    cold = outcome()
    assert list(cache.glob("*.so"))
    assert outcome() == cold
    assert outcome(seed=1) != cold


@pytest.mark.slow
@pytest.mark.usefixtures("unoptimised")
@pytest.mark.parametrize(("algo", "kind"), WHOLE_RUNS)
def test_the_rehearsal_finds_the_kernels_of_the_run(algo, kind, tmp_path, codes):
    agent = Agent(short_config(algo, kind, tmp_path))
    rehearsed = {code.source for code in codes}
    codes.clear()
    agent.learn()
    assert {code.source for code in codes} == rehearsed != set()


@pytest.mark.parametrize("algo", named(ALGORITHMS, quick=["sac"]))
def test_other_seeds_and_scalars_have_the_same_code(algo):
    def sources(seed=0, **settings):
        env_id = "CartPole-v1" if "discrete" in spec.action_kinds else "Pendulum-v1"
        settings = where_known(algo, {"hidden_sizes": [8]} | settings)
        config = TrainConfig(
            algo=algo, env_id=env_id, seed=seed, compile=True, algo_kwargs=settings
        )
        as_a_preset = replace(config, origin=Origin("paper", settings))  # some of them are idle
        return set(make_plan(as_a_preset).compilation.sources)

    spec = get_algorithm_spec(algo)
    defaults = spec.settings.from_mapping({}).to_mapping()
    scalars = {k: v * 0.37 + 0.01 for k, v in defaults.items() if isinstance(v, float)}
    left_out_at_0 = ("weight_decay", "critic_dropout", "noise_color", "rnd_frequency")
    for switch in left_out_at_0:
        scalars.pop(switch, None)
    assert scalars.keys() >= {"learning_rate", "gamma"}
    usual = sources()
    assert sources(seed=5, learning_rate_schedule="linear", **scalars) == usual
    assert sources(hidden_sizes=[5, 6]).difference(usual)


@pytest.mark.slow
@pytest.mark.usefixtures("unoptimised")
def test_building_comes_before_the_first_step(cache, tmp_path, monkeypatch):
    run_dir, build, had_started = tmp_path / "run", Compiler._build, []

    def watched(*arguments):
        had_started.append(run_dir.exists())
        build(*arguments)

    monkeypatch.setattr(Compiler, "_build", watched)
    train(tiny_config("a2c", tmp_path, total_timesteps=128, compile=True, run_dir=run_dir))
    assert set(had_started) == {False}


@pytest.mark.slow
@pytest.mark.usefixtures("unoptimised")
@pytest.mark.parametrize(("algo", "kind"), WHOLE_RUNS)
def test_a_checkpoint_is_the_same_kind_of_file_either_way(algo, kind, tmp_path, run_files):
    def outline(state):
        if isinstance(state, dict):
            return {name: outline(part) for name, part in state.items()}
        return (state.shape, state.dtype) if isinstance(state, torch.Tensor) else type(state)

    native, eager = (
        train(short_config(algo, kind, tmp_path, compile=c, threads=1)) for c in (True, False)
    )
    files = [run_files(result.run_dir).checkpoint() for result in (native, eager)]
    assert outline(files[0]) == outline(files[1])
    assert load(native.run_dir).evaluate().items() <= native.metrics.items()


@pytest.mark.scores
@pytest.mark.parametrize(("algo", "kind"), ALGORITHMS_AND_KINDS)
def test_it_learns_natively(algo, kind, tmp_path):
    config = tiny_config(algo, tmp_path, kind, preset="paper", compile=True, eval_episodes=50)
    assert train(config).metrics["eval_return_mean"] >= SOLVED
