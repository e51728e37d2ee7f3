"""Headers against the agents that they were exported from, built as their users build them."""

import math
import re
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from torch import nn

import rl_runner
from rl_runner.core.randomness import Stream
from rl_runner.deploy import export
from rl_runner.deploy.export import export_policy
from rl_runner.errors import InputError, RunError
from rl_runner.registry import get_algorithm_spec, list_algorithm_specs
from tests.deploy.headers import (
    STRICT,
    Compiled,
    assert_builds_everywhere,
    built,
    output_of,
    stated,
)
from tests.manual import example
from tests.quick import named

pytestmark = pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")

VECTOR, LEVER = Box(-3, 3, (3,)), Box(-2, 2, (1,))
ENVS = {"discrete": "CartPole-v1", "bounded": "Pendulum-v1"}


def build(algo, observations=VECTOR, actions=LEVER, **settings):
    """Untrained, with weights and statistics drawn so that its actions vary."""
    spec = get_algorithm_spec(algo)
    settings = spec.settings(**{"hidden_sizes": (16, 16), **settings})
    algorithm = spec.build((observations, actions), settings, 0, "cpu")
    generator, policy = torch.Generator().manual_seed(0), algorithm.policy
    for weight in policy.parameters():
        spread = 2 * (max(weight.shape) / weight.numel()) ** 0.5 if weight.ndim > 1 else 0.05
        weight.data.add_(torch.randn(weight.shape, generator=generator) * min(spread, 0.3))
    if (moments := policy.preprocessor.moments) is not None:
        moments.update(torch.randn(50, len(moments.mean), generator=generator) + 0.1)
    return algorithm


def end_to_end(arrays):
    return np.concatenate([np.ravel(array) for array in arrays])


class Eager:
    """The agent itself, with the interface of `Compiled`."""

    def __init__(self, algorithm):
        self.algorithm, self.state = algorithm, algorithm.policy.first_state(1)

    def act(self, observation, mask=None):
        policy, layout = self.algorithm.policy, self.algorithm.observation_layout
        rows = layout.stack([observation if mask is None else (observation, mask)])
        with policy.frozen():
            actions, self.state = policy.choose(rows, self.state, Stream(0, "test"))
        return actions.ravel()


def assert_acts_as(algorithm, header, steps=30):
    """Along one episode of random observations, so that a state is carried."""
    layout, counts = algorithm.observation_layout, algorithm.action_layout.counts
    ours, theirs, seen = Compiled(header), Eager(algorithm), set()
    space, generator = layout.plain.space, np.random.default_rng(1)
    space.seed(1)
    for _ in range(steps):
        observation, mask = space.sample(), None
        if layout.is_masked:
            mask = end_to_end(generator.permutation(n) < generator.integers(n) + 1 for n in counts)
        parts = zip(layout.plain.leaves, layout.plain.split(observation), strict=True)
        action = ours.act(end_to_end(v for leaf, v in parts if "hidden" not in leaf.name), mask)
        np.testing.assert_allclose(action, theirs.act(observation, mask), rtol=1e-4, atol=1e-4)
        seen.add(action.tobytes())
    assert len(seen) > 1
    assert ours.library.policy_self_test() == 0


def return_of(actor, env, seed):
    (observation, _), total, is_over = env.reset(seed=seed), 0.0, False
    while not is_over:
        action = actor.act(observation).astype(env.action_space.dtype)
        observation, reward, *ends, _ = env.step(action.reshape(env.action_space.shape))
        total, is_over = total + reward, any(ends)
    return total


EVERY_ALGORITHM = [
    (spec.name, kind)
    for spec in list_algorithm_specs()
    for kind in ENVS
    if kind in spec.action_kinds
]


@pytest.mark.parametrize(("algo", "kind"), named(EVERY_ALGORITHM, [("sac", "bounded")]))
def test_every_algorithm_builds_and_plays_to_the_agents_return(tmp_path, algo, kind):
    env = gym.make(ENVS[kind], max_episode_steps=100)
    algorithm = build(algo, env.observation_space, env.action_space, normalize_observations=True)
    assert_builds_everywhere(header := export_policy(algorithm, tmp_path, "c"))
    ours, theirs = (
        [return_of(actor, env, seed) for seed in range(3)]
        for actor in (Compiled(header), Eager(algorithm))
    )
    assert ours == pytest.approx(theirs, rel=1e-3)


class Layers(nn.Module):
    """An encoder of a user's own, with much that the package's networks do not use."""

    def __init__(self, observation_space):
        super().__init__()
        self.convolution = nn.Sequential(
            *(nn.Conv2d(2, 4, 3, padding=1, groups=2), nn.BatchNorm2d(4), nn.ReLU()),
            *(nn.MaxPool2d(2), nn.Conv2d(4, 6, 2, dilation=2), nn.GELU(), nn.AvgPool2d(2)),
        )
        self.line, self.table = nn.Conv1d(2, 3, 5, stride=2), nn.Embedding(3, 8)
        self.attention = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.lstm, self.wide = nn.LSTM(8, 5, batch_first=True), nn.Linear(5, 5).double()
        self.gru = nn.GRUCell(5, 4)

    def forward(self, observations):
        rows = self.attention(observations[:, 0] + self.table((observations[:, 1, 0] > 0).long()))
        recalled = self.wide(self.lstm(rows[:, :3])[0][:, -1].double()).sin().float()
        recalled = self.gru(recalled) * (recalled[:, :4].isfinite() * (recalled[:, 1:] > 0))
        parts = [self.convolution(observations), self.line(observations[:, :, 0]), recalled]
        return torch.cat([part.flatten(1) for part in parts], dim=1)


MIXED = Dict(gear=Discrete(3, start=-1), steer=Box(-1, 3, (2,), np.float64), horn=MultiBinary(2))
NESTED = Dict(
    camera=Box(0, 255, (2, 16, 16), np.uint8),
    joints=Box(-5, 9, (2, 2), np.float64),
    rest=Tuple([MultiDiscrete([3, 2], start=[1, -1]), MultiBinary(2)]),
)
FEATURES = {
    "mask, memory and mixed actions": (
        ("ppo", Dict(cell=Discrete(4, start=2), place=VECTOR), MIXED),
        {"action_mask": True, "recurrent": "lstm", "recurrent_size": 6},
    ),
    "gru": (("a2c", VECTOR, Box(-np.inf, np.inf, (2,))), {"recurrent": "gru"}),
    "masked values": (("rainbow", VECTOR, Discrete(5)), {"action_mask": True}),
    "image": (("ppo", Box(0, 255, (36, 40, 3), np.uint8), LEVER), {}),
    "dict": (("sac", NESTED, Box(-2, 7, (2, 2), np.float64)), {"normalize_pixels": True}),
    "cells": (("ppo", Discrete(9, start=3), MultiDiscrete([3, 4], start=[5, -1])), {}),
    "whole numbers": (("td3", Box(-4, 4, (3,), np.int32), Box(-5, 5, (2,), np.int32)), {}),
    "only for critics": (
        ("ppo", Dict(hidden=VECTOR, seen=VECTOR), LEVER),
        {"critic_only": ["hidden"]},
    ),
    "batch norm": (("xqc", VECTOR, LEVER), {"norm": "batch"}),
    "layer norm": (("td3", VECTOR, LEVER), {"layer_norm": True, "activation": "silu"}),
    "own layers": (("ppo", Box(-1, 1, (2, 8, 8)), LEVER), {"encoder": f"{__name__}:Layers"}),
}


@pytest.mark.parametrize("name", named(FEATURES, ["mask, memory and mixed actions"]))
def test_any_space_and_network_is_inside_the_header(tmp_path, name):
    given, settings = FEATURES[name]
    algorithm = build(*given, **settings)
    assert_builds_everywhere(header := export_policy(algorithm, tmp_path, "c"))
    assert_acts_as(algorithm, header)


def test_an_input_that_is_far_from_zero_keeps_its_accuracy(tmp_path):
    kelvins = Box(-np.inf, np.inf, (2,), np.float64)
    algorithm = build("td3", kelvins, normalize_observations=True)
    moments = algorithm.preprocessor.moments
    moments.mean.fill_(294.0100001), moments.variance.fill_(0.002**2)
    header = export_policy(algorithm, tmp_path, "c")
    ours, theirs = Compiled(header), Eager(algorithm)
    rows = np.random.default_rng(0).normal(294.01, 0.002, (20, 2))
    np.testing.assert_allclose([*map(ours.act, rows)], [*map(theirs.act, rows)], atol=1e-5)
    assert re.search(r"given_observation.*\s+294\.0", header.read_text())


@pytest.mark.skipif(not shutil.which("arm-none-eabi-gcc"), reason="needs arm-none-eabi-gcc")
@pytest.mark.parametrize("name", named(FEATURES, ["masked values"]))
def test_the_stated_sizes_are_those_on_a_cortex_m4(tmp_path, name):
    given, settings = FEATURES[name]
    header = export_policy(build(*given, **settings), tmp_path, "c")
    listing = output_of("arm-none-eabi-size", "-A", built(header, "arm-none-eabi-gcc", "-c", "-O0"))

    def size_of(sections):
        return sum(map(int, re.findall(rf"^\.(?:{sections})\S*\s+(\d+)", listing, re.MULTILINE)))

    assert size_of("rodata.constant") == stated(header, "FLASH_BYTES")
    assert size_of("bss|data") == stated(header, "RAM_BYTES")
    assert f"self-test adds {size_of('rodata') - size_of('rodata.constant')}." in header.read_text()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("arm-none-eabi-gcc"), reason="needs arm-none-eabi-gcc")
def test_a_whole_program_for_a_cortex_m4_has_no_doubles_and_no_heap(tmp_path):
    given, settings = FEATURES["mask, memory and mixed actions"]
    header = export_policy(build(*given, **settings), tmp_path, "c")
    linking = ["-nostartfiles", "-Wl,--gc-sections,-e,policy_self_test", "-lm"]
    symbols = output_of("arm-none-eabi-nm", built(header, "arm-none-eabi-gcc", *linking))
    assert "expf" in symbols
    assert not re.findall(r"__aeabi_d\w+|__aeabi_\w+2d|malloc", symbols)


@pytest.mark.parametrize("algo", ["sac", "ppo"])
def test_it_holds_only_the_weights_that_acting_reads(tmp_path, monkeypatch, algo):
    monkeypatch.setattr(export, "find_c_compiler", lambda: None)
    header = export_policy(build(algo, normalize_observations=False), tmp_path, "c")
    bounds = 4
    assert stated(header, "FLASH_BYTES") == 4 * (4 * 16 + 17 * 16 + 17 + bounds)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
@pytest.mark.parametrize("macros", [("", ""), ("DEFINE", "DECLARE"), ("REENTRANT", "REENTRANT")])
def test_a_program_of_a_c_file_and_a_cpp_file(tmp_path, macros):
    export_policy(build("td3"), tmp_path, "c")
    sources = {
        "other.c": "int other(void) { return policy_self_test(); }",
        "main.cpp": 'extern "C" int other(); int main() { return other() + policy_self_test(); }',
    }
    for (name, text), macro in zip(sources.items(), macros, strict=True):
        start = f"#define POLICY_{macro}\n" + '#include "policy.h"\n' * 2
        (source := tmp_path / name).write_text(f"{start}{text}\n")
        output_of("gcc", *STRICT, "-c", source, "-o", source.with_suffix(".o"))
    output_of("g++", *tmp_path.glob("*.o"), "-o", tmp_path / "program")
    output_of(tmp_path / "program")
    symbols = output_of("nm", "-C", tmp_path / "program")
    copies = symbols.count("constant0"), symbols.count("scratch_float32")
    assert copies == {"": (2, 2), "DEFINE": (1, 1), "REENTRANT": (2, 0)}[macros[0]]


def test_names_are_listed_and_no_text_breaks_out_of_the_comment(tmp_path):
    texts = [
        "*/ #error",
        "a /* b",
        "end??/",
        "two\\\n#error",
        "\r#error °C \u202e",
        "*\\\n/",
        "/*/",
    ]
    algorithm = build("ppo", Box(-1, 1, (len(texts),)), Dict(dict.fromkeys(texts, Discrete(2))))
    header = export_policy(algorithm, tmp_path, "c", names=(texts, []))
    comment, _ = header.read_text(encoding="ascii").split("*/")
    assert all(line.startswith(" *") for line in comment.splitlines()[1:-1])
    assert re.search(r"\[1\] +a /<U\+002A> b, from -1 to 1\n", comment)
    assert built(header, "gcc", "-c", "-O0").exists()
    with pytest.raises(InputError, match="each of the 7 numbers of the action"):
        export_policy(algorithm, tmp_path, "c", names=(texts, ["power"]))


@pytest.mark.slow
def test_a_wrong_category_or_byte_counts_as_the_nearest(tmp_path):
    space = Tuple([Discrete(3, start=1), Box(0, 255, (1,), np.uint8)])
    act = Compiled(export_policy(build("td3", space), tmp_path, "c")).act
    assert act([1e30, 300]) == act([2.9, 255]) == act([3, 254.6]) != act([1, 255])
    assert act([math.nan, -5]) == act([1, 0])


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x.cumprod(1), "the operation cumprod"),
        (lambda x: x if x.sum() > 0 else -x, "reads a tensor's value"),
        (lambda x: x + torch.randn_like(x), "random numbers"),
    ],
)
def test_what_has_no_form_in_c_is_refused_by_name(tmp_path, function, cause):
    algorithm = build("td3")
    actor = algorithm.policy.network
    actor.network = nn.Sequential(actor.network, Calling(function))
    with pytest.raises(RunError, match=rf"{cause}.*in the layer network.network.1 \(Calling\)"):
        export_policy(algorithm, tmp_path / "export", "c")
    assert not (tmp_path / "export").exists()


def test_numbers_that_floats_do_not_hold_are_refused(tmp_path):
    algorithm = build("td3", normalize_observations=True)
    algorithm.preprocessor.moments.mean[0] = math.nan
    with pytest.raises(RunError, match="actions are not all finite"):
        export_policy(algorithm, tmp_path, "c")
    next(algorithm.policy.parameters()).data[0, 0] = math.inf
    with pytest.raises(RunError, match=r"layers\.0\.weight is not finite"):
        export_policy(algorithm, tmp_path, "c")
    with pytest.raises(RunError, match="action has values beyond 16,777,216"):
        export_policy(build("dqn", VECTOR, Discrete(3, start=2**24)), tmp_path, "c")


def test_a_wrong_header_is_not_kept(tmp_path, monkeypatch):
    forward = export._Exported.forward
    monkeypatch.setattr(export._Exported, "forward", lambda *given: forward(*given) + 0.05)
    with pytest.raises(RunError, match="does not give the agent's actions"):
        export_policy(build("td3"), tmp_path / "export", "c")
    assert not (tmp_path / "export").exists()


@pytest.mark.slow
def test_the_self_test_notices_a_changed_weight(tmp_path):
    header = export_policy(build("td3", normalize_observations=False), tmp_path, "c")
    header.write_text(re.sub(r"(constant0\[\d+\] = \{\s+)[^,]+", r"\g<1>9.0f", header.read_text()))
    assert Compiled(header).library.policy_self_test() > 0


@pytest.mark.slow
def test_without_a_compiler_the_command_says_that_nothing_was_compared(cli, monkeypatch):
    run = cli.train("algo=dqn env=cartpole compile=false")
    monkeypatch.setenv("CC", "no-such-compiler")
    outcome = cli(f"export run_dir={run.path} export_format=c")
    assert "not compared with the agent" in outcome.stderr
    assert "It gave the agent's actions" not in outcome.stderr
    assert "void policy_act(const float *observation, float *action);" in outcome.stderr
    assert outcome.result["export_path"] == str(run.path / "export" / "policy.h")
    assert "NOT compared" in Path(outcome.result["export_path"]).read_text()


@pytest.mark.slow
def test_the_manuals_program_gives_the_action_of_a_trained_agent(cli):
    training, exporting = example("c-export", "export_format=c", "sh").splitlines()
    for line in (training, exporting):
        outcome = cli(line.removeprefix("python -m rl_runner "))
    assert "It gave the agent's actions" in outcome.stderr
    Path("main.c").write_text(example("c-export", "int main", "c"))
    printed = output_of("sh", "-c", example("c-export", "main.c", "sh"))
    exec(example("c-export", "export_policy"), {})
    assert "torque, from -2 to 2" in Path("firmware/policy.h").read_text()
    agent, env = rl_runner.load("swing"), gym.make("Pendulum-v1")
    assert float(printed) == pytest.approx(agent.predict(np.float32([1, 0, 0.5]))[0], abs=1e-4)
    ours = Compiled(Path("swing/export/policy.h").absolute())
    returns = [[return_of(a, env, n) for n in range(5)] for a in (ours, Eager(agent.algorithm))]
    assert returns[0] == pytest.approx(returns[1], rel=1e-3, abs=0.01)
