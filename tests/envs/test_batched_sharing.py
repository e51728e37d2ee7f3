"""What vector and tensor envs keep outside themselves, and their wrappers that learn."""

import random
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from rl_runner import InputError, train
from rl_runner.api.agent import Agent
from tests.conftest import RunFiles
from tests.envs import test_batched_envs
from tests.envs.batched_envs import Ladder, Ladders, SavedLadders, TensorLadder
from tests.experiment.interruptions import outcome_of, train_through, train_until

pytestmark = pytest.mark.usefixtures("workdir")


def config(name, env=(), **fields):
    made = test_batched_envs.config(name, env, "a2c", total_timesteps=72, compile=False, **fields)
    return replace(made, env_id=f"{__name__}:{name}")


class Clocked(TensorLadder):
    """Its episodes' ages are not in the state."""

    def __init__(self):
        super().__init__()
        self.clock = torch.zeros(())

    def transition(self, state, actions, noise):
        state, _, terminated = super().transition(state, actions, noise)
        self.clock += 1
        return state, self.clock.expand(len(actions)).clone(), terminated


class SharedBoard(Ladders):
    board = np.zeros((3, 2), np.float32)

    def __init__(self, num_envs):
        super().__init__(num_envs)
        self.shown = self.board


def test_a_vector_env_whose_evaluation_would_play_on_its_board_is_refused():
    with pytest.raises(InputError, match=r"share .*(board|shown).*evaluation changes training"):
        Agent(config("SharedBoard", eval_interval=24))


def test_so_is_a_tensor_env_whose_copies_share_a_tensor():
    with pytest.raises(InputError, match=r"share env.clock.*evaluation changes training"):
        Agent(replace(config("Clocked", eval_interval=24), env_id="<env>"), env=Clocked())


def test_one_whose_copies_have_their_own_is_not():
    assert train(config("Clocked", eval_interval=24)).metrics["global_step"] == 72


class Stretching(gym.vector.VectorObservationWrapper):
    largest = 1

    def observations(self, observations):
        self.largest += float(abs(observations).max())
        return observations / np.float32(self.largest)


@pytest.mark.parametrize(
    "wrapper", ["gymnasium.wrappers.vector:NormalizeObservation", f"{__name__}:Stretching"]
)
def test_a_vector_wrapper_that_learns_is_refused(wrapper):
    with pytest.raises(InputError, match=f"{wrapper.partition(':')[2]} learns"):
        Agent(config("Ladders", {"wrappers": {"custom": [{"class": wrapper}]}}))


class Gusty(SavedLadders):
    def step(self, actions):
        shown, rewards, *others = super().step(actions)
        return shown, rewards * np.random.rand(self.num_envs), *others


class TensorGusty(TensorLadder):
    def transition(self, state, actions, noise):
        state, rewards, terminated = super().transition(state, actions, noise)
        return state, rewards * torch.rand(len(rewards)), terminated


@pytest.mark.parametrize("name", ["Gusty", "TensorGusty"])
def test_draws_from_a_global_generator_are_resumed(name):
    train_until(stopped := config(name, run_dir="stopped"), 27)
    run, whole = train_through(stopped), RunFiles(train(config(name)).run_dir)
    assert run.record["resumes"][0]["exact"]
    assert outcome_of(run)["rows"] == outcome_of(whole)["rows"]


class Counting(TensorLadder):
    steps = 0

    def transition(self, state, actions, noise):
        Counting.steps += 1
        return super().transition(state, actions, noise)


@pytest.mark.filterwarnings("ignore:The resume is not exact")
def test_a_count_in_a_class_is_named_at_a_resume(monkeypatch):
    train_until(stopped := config("Counting", run_dir="stopped"), 27)
    monkeypatch.setattr(Counting, "steps", 0)  # as in a new process
    assert "Counting.steps" in " ".join(
        train_through(stopped).record["resumes"][0]["inexact_because"]
    )


class Reseeding(Ladder):
    def reset(self, *, seed=None, options=None):
        random.seed(seed)
        self.shown[:] = random.random(), 0
        return self.shown, {}


def reseeding(num_envs, processes=False, wrapped=False) -> VectorEnv:
    env = (AsyncVectorEnv if processes else SyncVectorEnv)([Reseeding] * num_envs)
    return gym.vector.VectorWrapper(env) if wrapped else env


@pytest.mark.parametrize("processes", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_seed_fixes_the_run_of_envs_that_seed_a_generator_with_none(processes):
    first, second = (
        RunFiles(train(config("reseeding", {"processes": processes})).run_dir) for _ in range(2)
    )
    returns = first.values("episode_return")
    assert returns == second.values("episode_return")
    assert len(set(returns)) == len(returns) > 9


def test_where_they_reset_themselves_the_run_says_that_it_does_not():
    with pytest.warns(UserWarning, match="A seed fixes only the first episodes"):
        train(config("reseeding", {"wrapped": True}))
