"""Many steps of a tensor env, or many updates, as one native call: the run stays the same."""

import random
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces

from rl_runner import Callback, TensorEnv, TrainConfig, algorithms, train
from rl_runner.core.randomness import DRAW_TRACER, Stream
from rl_runner.core.rollouts import accumulate
from rl_runner.errors import InputError, RunError
from rl_runner.native.runtime.backends import Kernel
from rl_runner.native.runtime.compiler import find_compiler
from rl_runner.native.runtime.program import Program
from rl_runner.native.runtime.support import accumulate_natively
from rl_runner.training import supervisor, trainers
from rl_runner.training.behaviours import Sampling
from rl_runner.training.logs.episode_log import EpisodeLog
from tests.conftest import RunFiles
from tests.experiment.interruptions import outcome_of, train_through, train_until, walk_config
from tests.quick import named

pytestmark = pytest.mark.usefixtures("workdir", "unoptimised")


class Stairs(TensorEnv):
    """Some episodes reach the top, and others the time limit. `fault` strikes env 1 at step 13."""

    observation_space = spaces.Dict(
        stair=spaces.Discrete(5, start=1),
        wind=spaces.Box(0, 9, (2,)),
        action_mask=spaces.MultiBinary(3),
    )
    action_space, max_episode_steps, noise_size = spaces.Discrete(3), 5, 2

    def __init__(self, fault="", sums=False):
        self.fault, self.sums, self.clock = fault, sums, torch.zeros(())

    def start(self, noise):
        return {"stair": (noise[:, 0] * 2).long(), "wind": noise * 9}

    def transition(self, state, actions, noise):
        stair = (state["stair"] + actions - 1).clamp(0, 4)
        rewards = noise.cumprod(1)[:, 1] if self.sums else noise[:, 0] * stair
        if self.fault:
            strikes = (self.clock.add_(1) == 13) & (torch.arange(len(stair)) == 1)
            stair = stair + 9 * strikes * (self.fault == "stair")
            rewards = rewards.masked_fill(strikes & (self.fault == "reward"), torch.nan)
        return {"stair": stair, "wind": noise * 9}, rewards, stair == 4

    def observe(self, state):
        allowed = torch.arange(3) + state["stair"][:, None] > 0
        return {"stair": state["stair"] + 1, "wind": state["wind"].double(), "action_mask": allowed}


WAYS = {
    "masks and memory": {"action_mask": True, "recurrent": "gru", "recurrent_size": 4},
    "whole rollouts": {"algo": "ppo_rnd"},
    "whole rollouts with memory": {"algo": "ppo_rnd", "recurrent": "lstm", "recurrent_size": 4},
    "a ragged minibatch": {"minibatch_size": 20},
    "a part in torch": {"env_kwargs": {"sums": True}},
    "values of actions": {"algo": "pqn", "action_mask": True},
    "noise with a memory": {"env_id": "rl_runner.envs.classic_tensors:Pendulum", "noise_color": 1},
}


def config_for(way, **fields):
    settings = {"hidden_sizes": [8], "num_steps": 16, "update_epochs": 3, "minibatch_size": 16}
    own = {"algo": "ppo", "env_id": f"{__name__}:Stairs", "env_kwargs": {}}
    for name, value in WAYS.get(way, {}).items():
        (own if name in own else settings)[name] = value
    budget = {"num_envs": 3, "total_timesteps": 288, "eval_interval": 100, "eval_episodes": 1}
    budget |= {"eval_max_steps": 3, "eval_random": False, "log_interval": 48, "compile": True}
    return TrainConfig(algo_kwargs=settings, **(own | budget | fields))


@pytest.fixture
def turns(monkeypatch):
    """Of each native call that repeated a program."""
    found, repeat = [], Program.repeat
    monkeypatch.setattr(Program, "repeat", lambda p, n, t: (found.append(n), repeat(p, n, t)))
    return found


@pytest.mark.parametrize("way", named(WAYS, ["masks and memory"]))
def test_in_tensors_it_learns_what_it_does_from_arrays(way, monkeypatch):
    ahead = train_through(config_for(way, compile=False))
    monkeypatch.setattr(trainers, "SamplingAhead", Sampling)
    apart = train_through(config_for(way, compile=False))
    assert ahead.weights() == apart.weights()
    assert outcome_of(ahead)["rows"] == outcome_of(apart)["rows"]
    if "env_id" not in WAYS[way]:
        assert {5} < set(ahead.values("episode_length"))


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
def test_the_run_is_the_same_however_its_calls_are_cut_or_stopped(way, turns, monkeypatch):
    whole = train_through(config_for(way))
    assert 16 in turns
    assert whole.checkpoint()["native"] == {"changes": 0, "obstacle": None}
    assert "as a whole" not in (whole.path / "run.log").read_text()

    take_turns, draw = Kernel.take_turns, random.Random(0)
    monkeypatch.setattr(Kernel, "take_turns", lambda k, n: take_turns(k, min(n, draw.randrange(7))))
    stopped = config_for(way, run_dir="stopped")
    assert train_until(stopped, 125).record["global_step"] % 48
    assert outcome_of(train_through(stopped)) == outcome_of(whole)

    turns.clear()
    monkeypatch.setattr(Kernel, "take_turns", lambda kernel, most: 0)
    assert outcome_of(train_through(config_for(way))) == outcome_of(whole)
    assert not turns


def test_evaluations_checkpoints_and_episodes_fall_on_their_own_steps(turns):
    seen = []

    class Watcher(Callback):
        def on_collect_end(self, progress, result):
            seen.append((progress.global_step, len(result.episodes)))

    env_kwargs = {"max_episode_steps": 7}
    config = config_for("noise with a memory", env_kwargs=env_kwargs, log_interval=5)
    run = RunFiles(train(config, [Watcher()]).run_dir)
    assert max(turns) == 16
    assert [row["global_step"] for row in run.rows("eval_return_mean")] == [102, 201, 288]
    ends = [row["global_step"] for row in run.rows("episode_return")]
    assert ends == [step for step in range(21, 288, 21) for _ in range(3)]
    assert seen == [(step, sum(step - 48 < end <= step for end in ends)) for step, _ in seen]
    assert [row["global_step"] for row in run.rows("loss")] == list(range(48, 289, 48))
    assert run.rows("steps_per_second") == run.rows("loss")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "message"),
    [("reward", "env 1 gave a reward of nan"), ("stair", r"env 1 gave .* observation\.stair")],
)
def test_a_fault_in_the_middle_of_a_call_is_named(fault, message, turns):
    env_kwargs = {"training": {"fault": fault}}
    with pytest.raises(RunError, match=message):
        train(config_for("", env_kwargs=env_kwargs, run_dir="run"))
    assert max(turns) > 1
    if fault == "reward":
        assert RunFiles("run").record["global_step"] == 13 * 3


class StairsByTable(Stairs):
    def transition(self, state, actions, noise):
        following, rewards, terminated = super().transition(state, actions, noise)
        return following, rewards + torch.arange(5.0)[state["stair"]], terminated


@pytest.mark.slow
@pytest.mark.parametrize("sums", [False, True])
def test_a_fault_is_named_although_the_next_step_fails_on_it(sums):
    env_kwargs = {"sums": sums, "training": {"fault": "stair"}}
    with pytest.raises(RunError, match=r"env 1 gave .* observation\.stair"):
        train(config_for("", env_id=f"{__name__}:StairsByTable", env_kwargs=env_kwargs))


class Stopping(Callback):
    def __init__(self):
        self.steps = []

    def on_log(self, progress, row):
        if "episode_return" in row:
            self.steps.append((row["global_step"], progress.global_step))
            if row["global_step"] > 200:
                progress.request_stop("enough")


@pytest.mark.slow
@pytest.mark.parametrize("free_rows", [1000, 2])
def test_a_callback_gets_the_row_of_an_episode_at_its_step(free_rows, turns, monkeypatch):
    def with_few_rows(*arguments):
        log = EpisodeLog(*arguments)
        log.free_rows, log.spacing = free_rows, 40
        return log

    monkeypatch.setattr(supervisor, "EpisodeLog", with_few_rows)
    run = RunFiles(train(config_for(""), [callback := Stopping()]).run_dir)
    of_rows, of_the_run = zip(*callback.steps, strict=True)
    assert of_rows == of_the_run
    assert run.record["global_step"] == min(step for step in of_rows if step > 200)
    assert (max(turns) > 9) == (free_rows == 2)  # an update has nine minibatches


class StairsWithMore(Stairs):
    def observe(self, state):
        return super().observe(state) | {"highest": state["stair"].max()}


@pytest.mark.slow
def test_an_observation_may_have_a_part_that_its_space_lacks(turns):
    run = train_through(config_for("", env_id=f"{__name__}:StairsWithMore"))
    assert 16 in turns
    assert run.weights() == train_through(config_for("")).weights()


@pytest.mark.slow
def test_python_round_a_minibatch_runs_for_each(register):
    calls = []

    class Counting(algorithms.PPO):
        def update_minibatch(self, rollout, indices):
            calls.append(len(indices))
            return super().update_minibatch(rollout, indices)

    class Marked(algorithms.PPO):
        @algorithms.kernel
        def update_minibatch(self, rollout, indices):
            return super().update_minibatch(rollout, indices)

    runs = []
    for algorithm in (Counting, Marked):
        register(algorithm, algorithm.__name__)
        runs.append(train_through(config_for("", algo=algorithm.__name__)))
    assert len(calls) >= runs[0].record["metrics"]["total_gradient_steps"] == 54
    assert runs[0].weights() == runs[1].weights()


@pytest.mark.parametrize(
    "draws",
    [
        [("uniform", 3, 1), ("uniform", 2, 0), ("uniform", 3, 3)],
        [("normal", 5), ("normal", 1, 2)],
        [("gumbel", 3, 2)],
        [("normal", 3), ("uniform", 1), ("permutation", 4)],
    ],
)
def test_noise_that_is_drawn_ahead_is_that_of_each_turn(draws):
    def each_of(stream):
        return [getattr(stream, kind)(*shape) for kind, *shape in draws]

    ahead, in_turn = Stream(1, "noise"), Stream(1, "noise")
    token = DRAW_TRACER.set(lambda stream, sample, fills: sample)
    samples = each_of(ahead)
    DRAW_TRACER.reset(token)
    expected = zip(*(each_of(in_turn) for _ in range(7)), strict=True)
    for found, turns in zip(ahead.draw_ahead(samples, 7), expected, strict=True):
        np.testing.assert_array_equal(found, torch.stack(turns).numpy(), strict=True)
        assert found[0].flags.c_contiguous
    assert ahead.state_dict() == in_turn.state_dict()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_advantages_are_summed_natively_to_the_same_bits(dtype):
    ways = accumulate, partial(accumulate_natively, find_compiler())
    for way in ways:
        way(sums := np.array([[1], [2], [4]], dtype), np.array([[9], [0.5], [0]]))
        assert sums.ravel().tolist() == [1, 2.5, 4]
    generator = np.random.default_rng(0)
    given, factors = generator.normal(size=(99, 5)).astype(dtype), generator.random((99, 5))
    found = [given.copy(), given.copy()]
    for way, sums in zip(ways, found, strict=True):
        way(sums[::-1], factors[::-1])
    assert found[0].tobytes() == found[1].tobytes() != given.tobytes()


class CountingUpdates(Callback):
    def __init__(self):
        self.seen = []

    def on_update_end(self, progress, result):
        self.seen.append((progress.algorithm.gradient_steps, result.num_gradient_steps))


ROUNDS = {
    "dqn": ("dqn", {"n_step": 3}, 12),
    "sac": ("sac", {}, 12),
    "critics between the actor's updates": ("droq", {"policy_delay": 6}, 5),
    "by priority": ("dqn", {"prioritized": True}, 0),
}


@pytest.mark.parametrize("way", named(ROUNDS, ["dqn"]))
def test_a_round_of_updates_in_one_call_is_those_updates_one_by_one(way, turns):
    algo, own, most = ROUNDS[way]
    config = partial(walk_config, algo, algo_kwargs={"gradient_steps": 12, **own}, compile=True)
    together = train_through(config("together"))
    assert max(turns, default=0) == most

    turns.clear()
    apart = RunFiles(train(config("apart"), [counting := CountingUpdates()]).run_dir)
    assert not turns
    assert counting.seen == [(n + 1, 1) for n in range(17 * 12)]
    assert outcome_of(together) == outcome_of(apart)


class StairsInArrays(Stairs):
    def observe(self, state):
        return {name: part.numpy() for name, part in super().observe(state).items()}


def test_an_observation_of_arrays_is_refused_by_name():
    with pytest.raises((InputError, RunError), match="observe must give tensors, and it gave nd"):
        train(config_for("", env_id=f"{__name__}:StairsInArrays"))
