"""Controllers and random play as agents."""

from collections import Counter

import gymnasium as gym
import numpy as np
import pytest
import yaml
from gymnasium import spaces

import rl_runner
from rl_runner import Controller, RunError, TrainConfig
from rl_runner.core.randomness import stream_seed
from rl_runner.evaluation.controllers import ControllerActor, RandomActor
from rl_runner.spaces import ActionLayout, layout_for
from tests.quick import named

RULES = """
from rl_runner import Controller

class Lean(Controller):
    def __init__(self, damping=0.5, limits=(0, 1)):
        self.damping, (self.left, self.right) = damping, limits

    def act(self, observation):
        return self.right if observation[2] + self.damping * observation[3] > 0 else self.left

class Needy(Controller):
    def __init__(self, gain, device="COM3:9600"):
        self.gain = gain

    def act(self, observation, action_mask):
        return action_mask.argmax()

class Idle(Controller):
    pass
"""


@pytest.fixture
def rules(module):
    module("rules", RULES)


def played_by_hand(seed, episodes, damping):
    env, returns = gym.make("CartPole-v1"), []
    for episode in range(episodes):
        (seen, _), total, ended = env.reset(seed=stream_seed(seed, "evaluation", episode)), 0, False
        while not ended:
            seen, reward, *ends, _ = env.step(int(seen[2] + damping * seen[3] > 0))
            total, ended = total + reward, any(ends)
        returns.append(total)
    return np.mean(returns), np.std(returns)


def test_a_controller_scores_what_a_plain_loop_gives_on_the_learners_episodes(cli, rules):
    line = "algo=rules:Lean algo.damping=0.01 env=cartpole seed=3 eval_episodes=3 num_envs=2"
    outcome = cli(f"{line} run_dir=run compile=true")
    metrics, run = outcome.result["metrics"], outcome.run
    scores = metrics["eval_return_mean"], metrics["eval_return_std"]
    assert scores == played_by_hand(3, 3, 0.01)
    assert scores[1] > 0
    assert "so it does without compile" in outcome.stderr
    assert run.config["algo"] == {"name": "rules:Lean", "damping": 0.01}
    assert (run.record["learns"], run.record["global_step"]) == (False, 0)
    assert cli.evaluate("run_dir=run")["eval_return_mean"] == scores[0]
    assert "finished already" in cli(f"{line} run_dir=run compile=true").stderr
    assert "has no network" in cli.refusal("export run_dir=run")


@pytest.mark.slow
def test_an_edited_controller_does_not_pass_for_its_old_result(process, write):
    command = "python -m rl_runner algo=rules:Lean env=cartpole eval_episodes=1 run_dir=run"
    write("rules.py", RULES)
    assert process(*command.split()).status == 0
    write("rules.py", RULES.replace("> 0", "< 0.0"))
    assert "its result is an old one" in process(*command.split()).stderr


@pytest.mark.parametrize(
    ("line", "words"),
    named(
        [
            MISSPELT := ("algo=rules:Lean algo.dampnig=1", "Did you mean algo.damping?"),
            MISSING := ("algo=rules:Needy", "Needy needs algo.gain=..."),
            ("algo=rules:Lean algo.damping=high", "algo.damping must be a number"),
            ("algo=rules:Needy algo.gain=1", "the env gave no mask"),
            ("algo=rules:Lean algo.action_mask=true", "keyword action_mask"),
            ("algo=rules:Idle", "lacks the method act"),
            ("algo=random algo.gamma=0.9", "algo.gamma is not an argument of random"),
            ("tune algo=rules:Lean", "Say which arguments of Lean to search"),
        ],
        quick=[MISSPELT, MISSING],
    ),
)
def test_mistakes_are_refused(cli, rules, line, words):
    assert words in cli.refusal(f"{line} env=cartpole")


@pytest.mark.parametrize("agent", named(["random", "rules:Needy algo.gain=1"], quick=["random"]))
def test_the_envs_mask_is_obeyed_unasked(cli, rules, agent):
    """In Taxi a step costs 1, and a forbidden pickup or drop-off 10."""
    run = cli.train(f"algo={agent} env=taxi")
    assert run.config["algo"]["action_mask"] is True
    assert run.record["metrics"]["eval_return_mean"] == -20


class Clock(gym.Env):
    """Its seconds are more than a float32 can count."""

    observation_space = spaces.Box(0, 2e9, (1,), np.float64)
    action_space = spaces.Box(-1, 3, (1,))

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.array([1.7e9]), {}

    def step(self, action):
        self.steps += 1
        return np.array([1.7e9 + self.steps]), float(action[0]), self.steps == 6, False, {}


class Stopwatch(Controller):
    def reset(self):
        self.began = None

    def act(self, observation):
        self.began = self.began or observation[0]
        return observation[0] - self.began


def test_it_sees_the_envs_own_precision_and_is_clipped_to_the_bounds(tmp_path):
    config = TrainConfig(algo=f"{__name__}:Stopwatch", eval_episodes=2, run_dir=str(tmp_path))
    metrics = rl_runner.train(config, env=Clock).metrics
    assert (metrics["eval_return_mean"], metrics["eval_return_std"]) == (0 + 1 + 2 + 3 * 3, 0)


class OpenClock(Clock):
    """It gives the array that is its state."""

    def reset(self, *, seed=None, options=None):
        self.seconds = np.array([100.0])
        return self.seconds, {}

    def step(self, action):
        self.seconds += 1
        return self.seconds, float(action[0]), False, False, {}


class InPlace(Controller):
    def act(self, observation):
        observation -= 100
        return observation


class Difference(Controller):
    before = 100

    def act(self, observation):
        change, self.before = observation - self.before, observation
        return change


@pytest.mark.parametrize(("rule", "score"), [(InPlace, 0 + 1 + 2), (Difference, 0 + 1 + 1)])
def test_the_observation_is_its_own_to_change_or_keep(rule, score):
    config = TrainConfig(algo=rule, eval_episodes=1, eval_max_steps=3)
    assert rl_runner.train(config, env=OpenClock).metrics["eval_return_mean"] == score


class Counting(Controller):
    def reset(self):
        self.steps = 0

    def act(self, observation):
        self.steps += 1
        return self.steps % 2


def rows_and_actor(action_space, make, is_masked=False, epsilon=0.0):
    actions = ActionLayout(action_space)
    layout = layout_for(spaces.Box(-1, 1, (2,)), actions, is_masked)
    return layout, ControllerActor(layout, actions, 0, make, epsilon)


def test_each_env_has_a_controller_of_its_own_that_is_reset_with_it():
    layout, actor = rows_and_actor(spaces.Discrete(2), Counting)
    with actor.playing(lambda actions: actions) as act:
        actor.start(3)
        assert act(layout.empty(2), [0, 2]).tolist() == [1, 1]
        actor.forget(np.array([False, False, True]))
        assert act(layout.empty(3), slice(None)).tolist() == [0, 1, 1]


def fixed(action):
    return type("Fixed", (Controller,), {"act": lambda self, observation, **mask: action})


MIXED = spaces.Dict(gear=spaces.Discrete(3, start=1), power=spaces.Box(0, 5, (2,)))


def acted(space, action, mask=None, count=1, epsilon=0.0):
    layout, actor = rows_and_actor(space, fixed(action), mask is not None, epsilon)
    seen = np.zeros(2) if mask is None else (np.zeros(2), mask)
    with actor.playing(lambda actions: actions) as act:
        actor.start(count)
        return act(layout.stack([seen] * count), slice(None)).tolist()


@pytest.mark.parametrize(
    ("space", "action", "expected"),
    [
        (spaces.Box(-2, 2, (1,)), 0.5, [0.5]),
        (spaces.Box(0, 9, (2,), np.int64), [2.7, -4], [3, 0]),
        (spaces.Discrete(2), np.True_, 1),
        (spaces.MultiDiscrete([2, 3]), (1, 2), [1, 2]),
        (MIXED, {"power": [7, 0.25], "gear": 3}, [3, 5, 0.25]),
    ],
)
def test_actions_may_be_written_as_people_do(space, action, expected):
    assert acted(space, action) == [expected]


@pytest.mark.parametrize(
    ("space", "action", "mask", "words"),
    [
        (spaces.Box(-2, 2, (1,)), None, None, "gave None, which is no action of Box"),
        (spaces.Box(-2, 2, (2,)), 1.0, None, "is no action"),
        (spaces.Box(-2, 2, (1,)), [np.nan], None, "is not finite"),
        (spaces.Discrete(2), 2, None, "not among the choices"),
        (spaces.Discrete(2), 0.6, None, "not among the choices"),
        (MIXED, {"gear": 1}, None, "is no action"),
        (MIXED, {"gear": 2, "power": [0, 0]}, [1, 0, 1], "mask does not allow"),
    ],
)
def test_what_is_no_action_fails_by_the_controllers_name(space, action, mask, words):
    with pytest.raises(RunError, match=f"Fixed.act .*{words}"):
        acted(space, action, mask)


def test_eval_epsilon_applies_to_a_controller_too():
    shares = Counter(acted(spaces.Discrete(2), 0, count=2000, epsilon=0.5))
    assert shares[1] / 2000 == pytest.approx(0.25, abs=0.03)


def test_random_play_is_uniform_in_the_envs_units_and_the_same_in_every_evaluation():
    actions = ActionLayout(spaces.Box(100, 300, (1,)))
    layout = layout_for(spaces.Discrete(2), actions, False)
    actor, drawn = RandomActor(layout, actions, 0), []
    for _ in range(2):
        with actor.playing(lambda actions: actions) as act:
            drawn.append(act(layout.empty(4000), slice(None)))
    assert (drawn[0] == drawn[1]).all()
    assert np.percentile(drawn[0], [0, 25, 75, 100]) == pytest.approx([100, 150, 250, 300], abs=5)


@pytest.mark.slow
@pytest.mark.parametrize("env", ["cartpole_tensor", "cartpole vectorized=true num_envs=4"])
def test_batched_envs_take_a_controller(cli, rules, env):
    line = f"env={env} eval_episodes=6 eval_max_steps=200"
    assert cli.train(f"algo=rules:Lean {line}").record["metrics"]["eval_return_mean"] == 200
    assert cli.train(f"algo=random {line}").record["metrics"]["eval_return_mean"] < 60


@pytest.mark.slow
def test_a_sweep_holds_them_beside_a_learner_and_evaluates_them_in_other_envs(cli, rules, workdir):
    outcome = cli.small("-m algo=ppo,random,rules:Lean env=cartpole seed=1,2 run_dir=all")
    assert len(outcome.results) == 6
    report = (workdir / "all" / "report" / "summary.md").read_text()
    assert all(name in report for name in ("ppo", "random", "Lean"))
    assert len(cli("-m eval run_dir=all env.sutton_barto_reward=false,true").results) == 12


@pytest.mark.slow
def test_a_study_tunes_a_controllers_gain(cli, rules, workdir):
    line = "tune algo=rules:Lean env=cartpole algo.damping=0.0,0.5 seed=1 eval_episodes=2"
    outcome = cli(f"{line} tune.trials=2 tune.test_seeds=[5,6] run_dir=study")
    assert outcome.status == 0, outcome.stderr
    assert yaml.safe_load((workdir / "study" / "best.yaml").read_text())["algo"]["damping"] == 0.5
