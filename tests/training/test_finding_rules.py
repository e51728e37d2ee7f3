"""Each rule, on evidence that is written out."""

import json
from dataclasses import replace

import numpy as np
import pytest

from rl_runner.training.findings.advice import advice_in
from rl_runner.training.findings.evidence import Bound, Evidence, History, Play, Sample, Span
from rl_runner.training.findings.history import history_of
from rl_runner.training.findings.rules import findings_of

WOBBLE = np.array([-2, 2, -1, 1, 0] * 2)
PLATEAU = [10, 40, 70, 90, 100, 100, 100, 100, 100, 100]
RAMP = [10, 20, 30, 40, 50, 60, 70, 80, 90, 100]
RAW = {"normalize_observations": False, "normalize_rewards": False, "robust_scaling": False}
SCALING = [f"algo.{name}=true" for name in RAW]
KINDS = {
    "Inputs are far": "inputs",
    "Rewards are far": "rewards",
    "The policy is not shown": "muted",
    "No reward": "no reward",
    "An action is stuck": "stuck",
    "The policy is no better": "random",
    "The last policy": "best",
    "Greedy play": "greedy",
    "The return was still": "rising",
    "Every evaluation episode": "cut",
}


def run(last=100, random=10, training=PLATEAU, curve=PLATEAU, unit=(1, 0), play=(), **others):
    """Healthy unless told otherwise. `unit` is a factor and an offset of all returns."""

    def returns(level, wobble=WOBBLE):
        return (level + wobble * np.isscalar(level)) * unit[0] + unit[1]

    rewards, inputs = Span("reward", -1, 2, 1), [Span("observation[0]", -1, 1, 0.5)]
    policy = Play(returns(last), [20] * 10, rewards, inputs)._replace(**dict(play))
    chance = None if random is None else policy._replace(returns=returns(random, -WOBBLE), cut=0)
    levels = {100 * (n + 1): level for n, level in enumerate(curve)} | {1000: last}
    evaluations = {step: Sample.of(returns(level)) for step, level in levels.items()}
    tenths = [Sample.of(returns(level)) for level in training]
    best = max(reversed(evaluations), key=lambda step: evaluations[step].mean)
    history = History(tenths, 100, None, 20, evaluations)
    return replace(Evidence(1000, policy, chance, history, best), **others)


def kinds(evidence):
    return [KINDS[next(filter(text.startswith, KINDS))] for text in findings_of(evidence)]


def advice(evidence):
    return advice_in(findings_of(evidence)[0])


FLAT = {"last": 10, "training": [10] * 10, "curve": [10] * 10}
STUCK = {"bounds": [Bound("action[0]", 24, 1.0)]}
CASES = {
    "healthy": ({}, []),
    "healthy without random play": ({"random": None}, []),
    "at chance": (FLAT, ["random"]),
    "within the noise of chance": (FLAT | {"last": 11}, ["random"]),
    "a little above chance": (FLAT | {"last": 14}, []),
    "collapsed": ({"last": 50}, ["best"]),
    "collapsed without random play": ({"last": 50, "random": None}, ["best"]),
    "slipped": ({"last": 80}, []),
    "never above chance": (FLAT | {"last": -50}, ["random"]),
    "leaning on noise": ({"last": 40, "curve": [40] * 10}, ["greedy"]),
    "sampled": ({"last": 40, "curve": [40] * 10, "is_greedy": False}, []),
    "trained elsewhere": ({"last": 40, "curve": [40] * 10, "trains_as_evaluated": False}, []),
    "rising": ({"training": RAMP, "curve": RAMP}, ["rising"]),
    "rising, evaluated once": ({"training": RAMP, "curve": []}, ["rising"]),
    "only its exploration fades": ({"training": RAMP}, []),
    "solved late": ({"training": RAMP, "curve": RAMP, "is_solved": True}, []),
    "stopped at its goal": ({"training": RAMP, "curve": RAMP, "stopped_early": True}, []),
    "best at the bound": ({"play": STUCK}, []),
    "stuck": (FLAT | {"play": STUCK}, ["stuck", "random"]),
    "bang-bang": (FLAT | {"play": {"bounds": [Bound("action[0]", 24, 0.9)]}}, ["random"]),
    "all cut": ({"play": {"cut": 10}}, ["cut"]),
    "most cut": ({"play": {"cut": 9}}, []),
    "muted and healthy": ({"muted": ["observation[0]"]}, []),
    "muted": (FLAT | {"muted": ["observation[0]"]}, ["muted", "random"]),
    "a controller": (FLAT | {"play": STUCK, "learns": False}, ["random"]),
}


@pytest.mark.parametrize("name", CASES)
def test_a_verdict_is_the_same_in_any_unit_of_rewards(name):
    keys, expected = CASES[name]
    for unit in [(1, 0), (1e-6, 0), (1e6, 0), (1, -1e5), (0.01, 1e3)]:
        assert kinds(run(**keys, unit=unit)) == expected, unit


def test_pairing_shows_a_lead_that_the_starts_would_drown():
    starts = 300.0 * WOBBLE
    assert kinds(run(**FLAT | {"last": starts + 5 + WOBBLE, "random": starts})) == []
    assert kinds(run(**FLAT | {"last": starts + 5 + WOBBLE, "random": -starts})) == ["random"]


def test_a_noisy_evaluation_does_not_outweigh_what_training_shows():
    noisy = {"last": 300.0 * WOBBLE + 100, "random": np.full(10, 10.0)}
    assert kinds(run(**noisy)) == []
    assert kinds(run(**FLAT | noisy)) == ["random"]


def test_a_single_episode_is_judged_by_the_noise_of_training():
    def once(last, random=10):
        many = run()
        return replace(
            many,
            policy=many.policy._replace(returns=[last]),
            random=many.random._replace(returns=[random]),
            history=many.history._replace(evaluations={900: Sample.of([100])}),
            best_step=900,
        )

    assert kinds(once(95, random=90)) == []
    assert kinds(once(50)) == ["best"]
    assert kinds(once(9)) == ["random", "best"]


@pytest.mark.parametrize(
    ("span", "alone", "in_a_failed_run"),
    [
        ((290, 295, 293), True, True),
        ((15, 25, 20), False, True),
        ((-8, 8, 4), False, False),
        ((-5e-3, 5e-3, 2e-3), False, True),
        ((-1e-5, 1e-5, 5e-6), True, True),
        ((0, 0, 0), False, False),
        ((-1e-17, 1e-17, 1e-18), False, False),
    ],
)
def test_inputs_far_from_one(span, alone, in_a_failed_run):
    play = {"inputs": [Span("observation[0]", *span)]}
    assert ("inputs" in kinds(run(play=play, settings=RAW))) == alone
    assert ("inputs" in kinds(run(**FLAT, play=play, settings=RAW))) == in_a_failed_run
    assert kinds(run(play=play, settings=RAW | {"normalize_observations": True})) == []


@pytest.mark.parametrize(
    ("span", "expected"),
    [((-900, 0, 400), ["rewards"]), ((-4e-3, 0, 1e-3), ["rewards"]), ((-0.1, 100, 0.9), [])],
)
def test_rewards_far_from_one(span, expected):
    play = {"rewards": Span("reward", *span)}
    assert kinds(run(play=play, settings=RAW)) == expected
    assert kinds(run(play=play, settings=RAW | {"normalize_rewards": True})) == []


@pytest.mark.parametrize("pay", [0, -1, 7])
def test_no_reward_is_one_that_never_changes(pay):
    same = np.full(10, 20.0 * pay)
    blank = run(same, same, [same] * 10, [same] * 10, play={"rewards": Span("", pay, pay, 1)})
    assert kinds(blank) == ["random"]  # since training's episodes have differed
    blank = replace(blank, history=blank.history._replace(only_return=20.0 * pay))
    assert kinds(blank) == ["no reward", "random"]
    assert kinds(replace(blank, random=None)) == ["no reward"]
    assert kinds(replace(blank, random=blank.random._replace(returns=same - 9))) == []
    assert kinds(replace(blank, random=None, has_a_parent=True)) == []


def test_advice_changes_something_in_this_run():
    assert advice(run(**FLAT, settings=RAW)) == SCALING
    assert advice(run(**FLAT)) == ["total_timesteps=10000"]
    assert advice(run(**FLAT, settings={"learning_rate": 0.5})) == ["algo.learning_rate=0.0003"]
    assert advice(run(**FLAT, updates=0, steps_to_an_update=5000)) == ["total_timesteps=20000"]
    large = {"inputs": [Span("observation[0]", 290, 295, 293)]}
    assert advice(run(play=large, settings=RAW, has_a_parent=True)) == [*SCALING, "init_from=null"]
    rising = {"training": RAMP, "curve": RAMP}
    assert advice(run(**rising)) == ["mode=resume", "total_timesteps=2000"]
    linear = {"learning_rate_schedule": "linear"}
    assert advice(run(**rising, settings=linear)) == ["total_timesteps=2000"]
    leaning = {"last": 40, "curve": [40] * 10}
    assert advice(run(**leaning)) == ["mode=eval", "eval_deterministic=false"]
    assert advice(run(**leaning, can_sample=False)) == ["mode=eval", "eval_epsilon=0.05"]


def test_the_history_holds_the_episodes_by_tenths_and_the_main_evaluations():
    rows = [{"global_step": n, "episode_return": n, "episode_length": n % 7} for n in range(1, 21)]
    rows += [{"global_step": 20, "eval_return_mean": 3, "eval_return_std": 1, "eval_episodes": 4}]
    rows += [{"global_step": 20, "loss": 1, "eval_return_mean/moon": 9}]
    history = history_of([json.dumps(row).encode() for row in rows], 20)
    assert history.tenths == [Sample(n + 0.5, 0.5, 2) for n in range(1, 21, 2)]
    assert history[1:] == (20, None, 6, {20: Sample(3, 1, 4)})
