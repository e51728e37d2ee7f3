"""A witness sees the steps that count, as the env gave them, whatever form the env has."""

from collections import defaultdict

import numpy as np
import pytest
from gymnasium import spaces

from rl_runner import TrainConfig
from rl_runner.envs.checks import copies
from rl_runner.envs.making.factory import recipe_for
from rl_runner.envs.making.scenario import scenario_for
from rl_runner.evaluation.actors import Actor
from rl_runner.evaluation.evaluator import Evaluator
from rl_runner.evaluation.witnesses import Witness
from rl_runner.spaces import ObservationLayout
from tests.envs import batched_envs, sharing_envs

FORMS = {
    "plain": ("Ladder", {}),
    "tensors": ("TensorLadder", {}),
    **{f"own {m}": ("Ladders", {"mode": m}) for m in ("NextStep", "SameStep", "Disabled")},
    "synced": ("synced", {}),
    "synced SameStep": ("synced", {"mode": "SameStep", "wrapped": True}),
    "listed infos": ("Odd", {"way": "listed infos"}),
}


class Keeper(Witness):
    starts = 0

    def start(self, layout):
        self.episodes, self.starts = defaultdict(list), self.starts + 1

    def see(self, transition):
        self.episodes[transition.episode].append(transition)


class Climber(Actor):
    """It climbs at every other step."""

    def act(self, rows, envs):
        assert rows.dtype == np.float32
        return rows[:, -1].astype(np.int64) % 2


def witnessed(env_id, space=batched_envs.SPACE, **fields):
    config, keeper = TrainConfig(algo="ppo", env_id=env_id, threads=1, **fields), Keeper()
    recipe = recipe_for(scenario_for(config, "evaluation"))
    evaluator = Evaluator(Climber(), ObservationLayout(space), config, recipe)
    metrics = evaluator.evaluate(witness=keeper)
    assert metrics == evaluator.evaluate()
    return keeper, metrics


@pytest.mark.parametrize("cap", [None, 4])
@pytest.mark.parametrize("form", FORMS)
def test_it_sees_true_transitions_of_the_counted_episodes(form, cap):
    name, kwargs = FORMS[form]
    fields = {"env_kwargs": kwargs, "num_envs": 3, "eval_episodes": 8, "eval_max_steps": cap}
    keeper, metrics = witnessed(f"{batched_envs.__name__}:{name}", **fields)
    assert sorted(keeper.episodes) == list(range(8))
    returns = [sum(step.reward for step in steps) for steps in keeper.episodes.values()]
    assert np.mean(returns) == metrics["eval_return_mean"]
    for steps in keeper.episodes.values():
        assert [step.is_last for step in steps] == [False] * (len(steps) - 1) + [True]
        for age, step in enumerate(steps):
            (height, _), has_won = step.next_observation[0], step.next_observation[0, 0] == 3
            assert (step.step, step.observation[0, 1], step.action) == (age, age, age % 2)
            assert (step.next_observation - step.observation).tolist() == [[age % 2, 1]]
            assert (step.reward, step.terminated) == (height / 4, has_won)
            assert (step.truncated, step.cut) == (age == 4, age + 1 == cap and not has_won)
            assert step.info == ({} if form == "tensors" else {"is_success": has_won})
    ends = {(steps[-1].terminated, steps[-1].cut) for steps in keeper.episodes.values()}
    assert ends == {(True, False), (False, cap is not None)}


FINE = spaces.Box(-99, 99, (2,), np.float64)


class FineLadder(batched_envs.Ladder):
    observation_space = FINE

    def step(self, action):
        shown, _, *others = super().step(action)
        return shown.astype(float) + np.array([0.1, 0]), 0.1, *others


class FineLadders(batched_envs.Ladders):
    single_observation_space = FINE

    def step(self, actions):
        shown, _, *others = super().step(actions)
        return shown.astype(float) + np.array([0.1, 0]), np.full(len(shown), 0.1), *others


@pytest.mark.parametrize("name", ["FineLadder", "FineLadders"])
def test_doubles_are_not_rounded(name):
    keeper, _ = witnessed(f"{__name__}:{name}", FINE, num_envs=2, eval_episodes=2)
    first = keeper.episodes[1][0]
    assert first.reward == 0.1
    assert first.next_observation[0, 0].item() == first.observation[0, 0].item() + 0.1


def test_it_starts_again_when_the_episodes_are_played_again(monkeypatch):
    monkeypatch.setattr(copies, "_GLANCE", copies._GLANCE._replace(steps=5))
    env_id, space = f"{sharing_envs.__name__}:LateTreasure", sharing_envs.Twenty.observation_space
    keeper, _ = witnessed(env_id, space, num_envs=2, eval_episodes=4)
    assert keeper.starts == 2
    assert [sum(step.reward for step in steps) for steps in keeper.episodes.values()] == [21] * 4
