"""How a vector env resets is found out, and its tensors are converted."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space

from rl_runner import InputError, RunError, TrainConfig, load, train
from rl_runner.api.agent import Agent
from rl_runner.envs.groups.vector import VectorEnvs
from tests.envs.batched_envs import Ladder
from tests.experiment.interruptions import train_until
from tests.training.watching import joined, watch

pytestmark = pytest.mark.usefixtures("workdir")


class Fives(VectorEnv):
    """Its episodes have five steps. It shows a place that actions move, and perhaps a clock."""

    single_observation_space, single_action_space = spaces.Box(-99, 99, (2,)), spaces.Discrete(2)

    def __init__(self, num_envs, resets="at once", key=None, says=None, pays_from=1, **looks):
        self.num_envs, self.resets, self.key, self.pays_from = num_envs, resets, key, pays_from
        self.looks = {"clock": 1, "stride": 1, "spread": 0, "form": "batch", "costs": False} | looks
        self.metadata = {"autoreset_mode": AutoresetMode(says)} if says else {}
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.ages, self.shown = np.zeros(num_envs), np.zeros((num_envs, 2), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.restart(np.ones(self.num_envs, bool))
        return self.shown, {}

    def restart(self, envs):
        self.ages[envs], self.shown[envs] = 0, 0
        self.shown[envs, 0] = self.np_random.random(envs.sum()) * self.looks["spread"]

    def step(self, actions):
        was_over = self.ages == 5
        self.ages += 1
        self.shown[:, 0] += actions * self.looks["stride"]
        self.shown[:, 1] = self.ages * self.looks["clock"]
        if self.resets == "in the next step":
            self.restart(was_over)
        ended, rewards = self.ages >= 5, 1.0 * (self.ages >= self.pays_from)
        final = self.shown if self.looks["form"] == "uncopied" else self.shown.copy()
        last, info = {"age": self.ages.copy()}, {}
        if self.looks["form"] == "objects":  # as in Gymnasium 0.29
            rows, final = final, np.full(self.num_envs, None)
            final[:], last = list(rows), np.array([{"age": age} for age in self.ages])
        if self.key and ended.any():
            info = {self.key: final, f"_{self.key}": ended, "final_info": last}
        if self.looks["costs"]:  # which fall due at the ages 0, 2 and 3, of which 0 is a reset
            is_due = np.isin(self.ages, (0, 2, 3))
            info |= {"fuel": self.ages + 10, "_fuel": is_due, "bills": {"tax": self.ages * is_due}}
        if self.resets == "at once":
            self.restart(ended)
        return self.shown, rewards, np.zeros(self.num_envs, bool), ended, info


class Elsewhere(torch.Tensor):
    """As a tensor on a GPU, it gives no array until it is moved."""

    def cpu(self):
        return self.as_subclass(torch.Tensor)

    def numpy(self):
        raise TypeError("can't convert cuda:0 device type tensor to numpy")

    def __array__(self, *args, **kwargs):
        return self.numpy()


class OfTensors(Fives):
    """As ManiSkill, with a Dict observation."""

    def __init__(self, num_envs, kind):
        super().__init__(num_envs, key="final_observation")
        self.kind = kind
        self.single_observation_space = spaces.Dict(state=Fives.single_observation_space)

    def reset(self, *, seed=None, options=None):
        return self.converted(({"state": super().reset(seed=seed)[0]}, {}))

    def step(self, actions):
        shown, *others, info = super().step(actions)
        if info:
            info["final_observation"] = {"state": info["final_observation"]}
        return self.converted(({"state": shown}, *others, info))

    def converted(self, value):
        if isinstance(value, dict):
            return {key: self.converted(part) for key, part in value.items()}
        if isinstance(value, tuple):
            return tuple(map(self.converted, value))
        tensor = torch.tensor(value)
        if self.kind == "elsewhere":
            return tensor.as_subclass(Elsewhere)
        if not tensor.is_floating_point():
            return tensor
        return tensor.requires_grad_() * 1 if self.kind == "gradients" else tensor.bfloat16()


def shifted(num_envs) -> VectorEnv:
    env = Fives(num_envs, "in the next step", says="NextStep")
    return gym.wrappers.vector.TransformReward(env, lambda rewards: rewards * 2 - 1)


def overwriting(num_envs) -> VectorEnv:
    return SyncVectorEnv([Ladder] * num_envs, autoreset_mode="SameStep")


def config(name="Fives", **env):
    return TrainConfig(
        algo="dqn",
        preset="paper",  # under which batches hold the env's own numbers
        algo_kwargs={"hidden_sizes": [8], "learning_starts": 30, "batch_size": 16},
        env_id=f"{__name__}:{name}",
        env_kwargs=env,
        num_envs=2,
        total_timesteps=60,
        eval_interval=0,
        eval_episodes=3,
        log_info=["age"] if "key" in env or "kind" in env else [],
    )


def require_fives(config, score=5):
    """Gives the clocks that replay has seen before and after a step."""
    seen = watch(Agent(config))
    episodes = [row for row in seen.rows if "episode_return" in row]
    assert {(row["episode_length"], row["episode_return"]) for row in episodes} == {(5, score)}
    metrics, batch = seen.result.metrics, joined(seen.batches)
    assert (metrics["eval_length_mean"], metrics["eval_return_mean"]) == (5, score)
    assert not config.env_kwargs.get("key") or {row["info_age"] for row in episodes} == {5}
    clocks = batch.observations[:, 1].tolist(), batch.next_observations[:, 1].tolist()
    return set(zip(*clocks, strict=True))


TICKS = {(age, age + 1) for age in range(5)}


@pytest.mark.parametrize(
    ("says", "form"),
    [(None, "objects"), ("SameStep", "batch"), ("NextStep", "batch"), ("Disabled", "objects")],
)
def test_final_observation_shows_a_reset_in_the_same_step(says, form):
    assert require_fives(config(key="final_observation", says=says, form=form)) == TICKS


def test_also_where_all_observations_are_alike_and_rewards_are_rare():
    assert require_fives(config(key="final_observation", clock=0, stride=0, pays_from=5), 1)


@pytest.mark.parametrize("looks", [{}, {"clock": 0, "spread": 9}, {"clock": 0, "stride": 0}])
def test_a_true_reset_in_the_next_step_raises_no_alarm(looks):
    assert require_fives(config(resets="in the next step", pays_from=5, **looks), 1)


def test_nor_does_a_wrapper_that_shifts_its_reward():
    assert require_fives(config("shifted")) == TICKS


@pytest.mark.parametrize(
    ("env", "named"),
    [
        ({}, "paid 1 for it.*final_obs"),
        ({"says": "NextStep", "pays_from": 5, "clock": 0, "spread": 9}, "depends on that step's"),
        ({"pays_from": 5, "stride": 0, "spread": 9}, "had begun the next episode"),
        ({"resets": "never"}, "ended an episode in it.*DISABLED"),
        ({"key": "final_obs", "form": "uncopied"}, "the reset has written over those"),
    ],
)
def test_a_step_that_is_no_reset_is_refused_before_training(env, named):
    with pytest.raises(InputError, match=named):
        Agent(config(**env))


def test_a_last_observation_in_the_info_of_an_env_that_has_not_reset_is_refused():
    with pytest.raises(InputError, match="leave that out of the info"):
        Agent(config(key="final_observation", resets="in the next step"))


def test_resets_are_checked_all_through_the_run():
    class Changing(gym.vector.VectorWrapper):
        steps = 0

        def step(self, actions):
            self.steps += 1
            self.env.resets = "at once" if self.steps > 20 else "in the next step"
            return self.env.step(actions)

    with pytest.raises(RunError, match=r"at step 48: .*paid 1 for it"):
        train(config(), env=lambda num_envs, **_: Changing(Fives(num_envs)))


def test_a_run_that_began_before_the_check_evaluates_and_resumes_with_a_warning(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(
            VectorEnvs, "_require_a_reset", lambda envs, *_: vars(envs).update(is_strict=False)
        )
        train_until(old := replace(config(), run_dir="run"), 20)
    assert load("run").evaluate()["eval_length_mean"] == 5
    with pytest.warns(UserWarning, match="paid 1 for it|not exact") as warned:
        assert train(old).metrics["global_step"] == 60
    assert "paid 1 for it" in str([each.message for each in warned])


@pytest.mark.filterwarnings("ignore:.*autoreset_mode")
def test_a_wrapper_that_would_miss_the_last_observations_is_refused():
    wrapper = {"class": "gymnasium.wrappers.vector:ReshapeObservation", "kwargs": {"shape": (2,)}}
    with pytest.raises(InputError, match="ReshapeObservation does not change it"):
        Agent(config(key="final_observation", wrappers={"custom": [wrapper]}))


def test_the_next_episodes_mask_is_not_taken_for_the_last_observations():
    class Masked(gym.vector.VectorWrapper):
        def reset(self, **arguments):
            return self.env.reset(**arguments)[0], {"action_mask": np.ones((2, 2), bool)}

        def step(self, actions):
            *values, info = self.env.step(actions)
            return *values, info | {"action_mask": np.ones((2, 2), bool)}

    masked = replace(config(), algo_kwargs={"action_mask": True})
    with pytest.raises(InputError, match="without the mask of the last observation"):
        Agent(masked, env=lambda num_envs: Masked(Fives(num_envs, key="final_obs")))


def test_a_reset_does_not_write_over_a_last_observation_in_gymnasiums_own():
    batch = joined(watch(Agent(config("overwriting"))).batches)
    assert batch.next_observations[:, 1].equal(batch.observations[:, 1] + 1)
    assert (batch.discounts == 0).any()


@pytest.mark.parametrize("env", [{"resets": "in the next step"}, {"key": "final_obs"}])
@pytest.mark.filterwarnings("ignore:log_info")
def test_an_episodes_infos_are_summed_without_those_of_a_reset(env):
    seen = watch(Agent(replace(config(costs=True, **env), log_info=["fuel", "bills.tax"])))
    names = ("info_fuel_sum", "info_fuel_max", "info_bills.tax_sum", "info_bills.tax_max")
    episodes = [row for row in seen.rows if "episode_return" in row]
    assert {tuple(row[name] for name in names) for row in episodes} == {(25, 13, 5, 3)}
    assert [seen.result.metrics[f"eval_{name}_mean"] for name in names] == [25, 13, 5, 3]


@pytest.mark.parametrize("kind", ["elsewhere", "gradients", "narrow"])
def test_tensors_are_converted(kind):
    seen = require_fives(run := config("OfTensors", kind=kind))
    assert seen == TICKS
    assert Agent(run).evaluate()["eval_info_age_mean"] == 5
