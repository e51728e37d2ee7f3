"""A critic that sees more or learns faster, coloured noise, cosine schedules and priorities."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete

from rl_runner import InputError, train
from rl_runner.algorithms import A2C, PPO, SAC, TD3, TQC, XQC, CrossQ, PPOLagrangian, ReplayBatch
from rl_runner.algorithms.action_noise import ColoredNoise
from rl_runner.api.agent import Agent
from rl_runner.core.randomness import Stream
from rl_runner.registry import shipped_base_of
from tests.algorithms.demanding_runs import onnx_of, require_exact_resumes
from tests.algorithms.method_envs import Dot, Insider
from tests.algorithms.method_runs import config
from tests.training.watching import make_constant, watch

pytestmark = pytest.mark.usefixtures("workdir")

VECTOR, ACTIONS = Box(-9, 9, (3,)), Box(-1, 1, (1,))
HIDDEN = {"critic_only": ["luck", "mood"], "normalize_observations": True}
SMALL = {CrossQ: {"critic_hidden_sizes": [8]}, XQC: {"critic_hidden_sizes": [8]}}


def shipped(kind, env, settings, **fields):
    name = shipped_base_of(f"{kind.__module__}:{kind.__name__}")
    return config(kind, env, settings=SMALL.get(kind, {}) | settings, algo=name, **fields)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        *((kind, {}) for kind in (PPO, SAC, TD3, TQC, CrossQ, XQC)),
        (A2C, {"encoder": f"{__name__}:OfTheCue"}),
        (SAC, {"encoder": f"{__name__}:OfTheCue"}),
    ],
)
def test_only_the_critics_depend_on_what_is_theirs(kind, settings):
    algorithm = kind(
        Insider.observation_space,
        ACTIONS,
        critic_only=["luck", "mood"],
        **SMALL.get(kind, {}),
        **settings,
    )
    one = {
        "luck": [[1], [-3], [1], [1]],
        "cue": [[0.5], [0.5], [0.5], [-0.5]],
        "mood": [1, 1, 3, 1],
    }
    seen, network = algorithm.prepare(one), algorithm.policy.network
    if kind in (PPO, A2C):
        values = algorithm.value(seen)
    else:
        values = algorithm.critic(seen, torch.zeros(4, 1))[0].reshape(4, -1)[:, 0]
    actions = network.act(seen)[:, 0].tolist()
    assert actions[:3] == pytest.approx(actions[:1] * 3, abs=1e-7)
    assert actions[3] != actions[0]
    assert len(set(values.tolist())) == 4


class OfTheCue(torch.nn.Linear):
    def __init__(self, observation_space):
        assert list(observation_space) == ["cue"]
        super().__init__(1, 4)

    def forward(self, observations):
        return super().forward(observations["cue"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "settings", "native"),
    [
        (PPO, {"recurrent": "gru", "noise_color": 0.5}, False),
        (PPO, {"noise_color": 0.5}, True),
        (SAC, {"noise_color": 1, "prioritized": True}, True),
        (TD3, {"noise_color": 2, "exploration_noise": 0.1, "prioritized": True}, True),
        *((kind, {"prioritized": True}, True) for kind in (TQC, XQC, CrossQ)),
        (A2C, {}, True),
    ],
    ids=str,
)
def test_they_resume_exactly_and_act_and_export_without_the_critics_part(
    tmp_path, kind, settings, native
):
    settings = HIDDEN | settings | {"critic_learning_rate": 1e-2}
    agent = require_exact_resumes(
        shipped(kind, "Insider", settings, total_timesteps=144, compile=native)
    )
    cue = np.float32([0.3])
    action, state = agent.act({"cue": cue})
    assert agent.act({"cue": cue, "luck": [4.0], "mood": 2})[0] == action
    assert agent.act({"cue": [cue, cue]})[0] == pytest.approx(np.array([action, action]), abs=1e-6)
    if kind is not PPO or state is not None:
        inputs = {"observation.cue": cue} | ({} if state is None else {"state": 0 * state})
        assert onnx_of(agent, tmp_path)(**inputs)["action"] == pytest.approx(action, abs=1e-5)


def test_the_critic_learns_what_only_it_can_know():
    settings = {
        "learning_rate": 0.02,
        "num_steps": 32,
        "minibatch_size": 32,
        "update_epochs": 4,
        "log_std_init": -2,
    }
    agent = Agent(shipped(PPO, "Insider", HIDDEN | settings, total_timesteps=1152))
    assert agent.learn().metrics["value_loss"] < 0.5  # the luck's variance is 25 / 3


@pytest.mark.parametrize(
    ("space", "keys", "message"),
    [
        (VECTOR, ["a"], "needs a Dict observation"),
        (Insider.observation_space, ["lock"], "no key lock. Did you mean luck"),
        (Insider.observation_space, ["luck", "cue", "mood"], "leaves the actor nothing"),
        (Dict(a=VECTOR, b=Dot.observation_space), ["b"], "observation.b is one"),
    ],
)
def test_parts_that_cannot_be_hidden_are_refused(space, keys, message):
    with pytest.raises(InputError, match=message):
        PPO(space, ACTIONS, critic_only=keys)


@pytest.mark.parametrize("kind", [PPO, A2C, SAC, PPOLagrangian])
def test_the_critics_step_by_their_own_rate(kind):
    def steps(**settings):
        algorithm = kind(
            VECTOR,
            ACTIONS,
            hidden_sizes=[],
            learning_rate=0.01,
            max_grad_norm=None,
            learning_rate_schedule="linear",
            **settings,
        )
        algorithm.advance(1, 0.5)
        optimizers = [each for name, each in vars(algorithm).items() if name.endswith("optimizer")]
        found = []
        for optimizer in optimizers:
            before = [weight.detach().clone() for weight in optimizer.parameters]
            optimizer.minimize(sum(weight.sum() for weight in optimizer.parameters))
            found += [
                (old - new).mean().item()
                for old, new in zip(before, optimizer.parameters, strict=True)
            ]
        return np.array(found), algorithm.scheduled_values()

    (plain, _), (own, logged) = steps(), steps(critic_learning_rate=0.04)
    of_critics = 4 if kind is PPOLagrangian else 2  # a weight and a bias for each
    assert (own / plain).tolist() == pytest.approx(
        [1] * (len(own) - of_critics) + [4] * of_critics, rel=1e-3
    )
    assert (logged["learning_rate"], logged["critic_learning_rate"]) == pytest.approx((0.005, 0.02))


@pytest.mark.parametrize(("progress", "left"), [(0, 1), (1 / 3, 0.75), (0.5, 0.5), (1, 0)])
def test_cosine_schedules_by_hand(progress, left):
    ppo = PPO(
        VECTOR,
        ACTIONS,
        learning_rate=2,
        learning_rate_schedule="cosine",
        clip_coef_schedule="cosine",
    )
    xqc = XQC(
        VECTOR,
        ACTIONS,
        learning_rate=1,
        learning_rate_schedule="cosine",
        hidden_sizes=[],
        critic_hidden_sizes=[],
    )
    for algorithm in (ppo, xqc):
        algorithm.advance(1, progress)
    assert ppo.scheduled_values() == pytest.approx(
        {"learning_rate": 2 * left, "clip_coef": 0.2 * left}
    )
    assert xqc.scheduled_values() == pytest.approx({"learning_rate": 0.1 + 0.9 * left})


@pytest.mark.parametrize("color", [0.1, 0.5, 1, 1.5, 2])
def test_coloured_noise_is_standard_normal_and_has_its_spectrum(color):
    noise = ColoredNoise(Stream(0, "test"), 2, color)
    series = torch.stack([noise.draw(200) for _ in range(1024)]).flatten(1).numpy()
    assert [series[0].std(), series[-1].std(), series.std()] == pytest.approx([1, 1, 1], abs=0.1)
    assert abs(np.corrcoef(np.diff(series[:, :2], axis=0).T)[0, 1]) < 0.15
    power = np.square(np.abs(np.fft.rfft(series * np.hanning(1024)[:, None], axis=0))).mean(axis=1)
    frequencies = np.unique(np.geomspace(4, 256, 30).astype(int))
    slope, _ = np.polyfit(np.log(frequencies), np.log(power[frequencies]), 1)
    assert -slope == pytest.approx(color, abs=0.1)


@pytest.mark.parametrize(
    ("kind", "settings"), [(PPO, {}), (SAC, {}), (TD3, {"exploration_noise": 0.1})]
)
@pytest.mark.parametrize(("color", "least", "most"), [(0, -0.2, 0.2), (2, 0.8, 1)])
def test_exploration_follows_the_colour(kind, settings, color, least, most):
    algorithm = kind(VECTOR, ACTIONS, hidden_sizes=[4], noise_color=color, **settings)
    draws = [algorithm.explore(torch.zeros(300, 3)) for _ in range(2)]
    first, second = (getattr(each, "actions", each)[:, 0] for each in draws)
    assert least < np.corrcoef(first, second)[0, 1] < most


@pytest.mark.parametrize(
    ("kind", "actions", "settings", "message"),
    [
        (PPO, Discrete(2), {"noise_color": 1}, "needs a Gaussian policy"),
        (
            TD3,
            ACTIONS,
            {"noise_color": 1, "noise_type": "ou", "exploration_noise": 1},
            "Choose one",
        ),
        (SAC, ACTIONS, {"critic_learning_rate": 1, "learning_rate": 0}, "learning_rate above 0"),
    ],
)
def test_what_cannot_work_is_refused(kind, actions, settings, message):
    with pytest.raises(InputError, match=message):
        kind(VECTOR, actions, **settings)


@pytest.mark.parametrize("kind", [SAC, TD3])
def test_a_priority_is_the_critics_mean_error(kind):
    algorithm, rows = kind(VECTOR, ACTIONS, hidden_sizes=[4], prioritized=True), torch.rand(2, 3)
    make_constant(algorithm.critic.network, 0)
    algorithm.critic.network.mlp.layers[-1].bias.detach()[:, 0, 0] = torch.tensor([1.0, 5])
    batch = ReplayBatch(
        rows, rows[:, :1], torch.tensor([2.0, 9]), rows, torch.zeros(2), torch.ones(2)
    )
    result = algorithm.update(batch)
    assert (result.priorities.tolist(), "priorities" in result.metrics) == ([2, 6], False)
    assert algorithm.update(batch._replace(weights=None)).priorities is None


@pytest.mark.parametrize("kind", [SAC, TD3, TQC, CrossQ, XQC])
def test_priorities_go_back_to_replay(kind):
    own = shipped(kind, "Metered", {"prioritized": True}, env_kwargs={"is_continuous": True})
    first, *_, last = watch(Agent(own)).batches
    assert (first.weights == 1).all()
    assert len(last.weights.unique()) > 1
    with pytest.raises(InputError, match=r"algo\.prioritized is false"):
        train(replace(own, algo_kwargs={"priority_exponent": 1}))
