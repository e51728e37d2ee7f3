"""Short runs, and what can be seen of them from outside."""

import json
from copy import deepcopy
from types import SimpleNamespace

import torch

from rl_runner.api.agent import Agent
from rl_runner.registry import get_algorithm_spec
from tests.tiny_envs import Clock, is_on_policy, tiny_config


def short_agent(algo, output_dir, kind=None, algo_kwargs=(), **overrides):
    """An agent that trains for a moment: 160 steps of 4 envs, with tiny networks.

    Unless `preset` is None, its other settings are the paper's, so batches hold the env's numbers.
    """
    own = {"num_steps": 8} if is_on_policy(algo) else {"learning_starts": 40, "train_frequency": 8}
    settings = {"hidden_sizes": [8], **own, **dict(algo_kwargs)}
    fields = {"total_timesteps": 160, "num_envs": 4, "eval_episodes": 2, **overrides}
    return Agent(tiny_config(algo, output_dir, kind, settings, **{"preset": "paper", **fields}))


def clock_agent(algo, output_dir, env=(), algo_kwargs=(), **overrides):
    """A short agent on Clock, with actions that fit it. The training envs record."""
    Clock.recorded.clear()  # or the checks of its copies walk all that earlier tests recorded
    discrete = "discrete" in get_algorithm_spec(algo).action_kinds
    actions = {} if discrete else {"low": [-1], "high": [1]}
    # The checker warns of Clock's reused array.
    env_kwargs = {**actions, **dict(env), "disable_env_checker": True, "training": {"record": True}}
    overrides |= {"env_id": "tests.tiny_envs:Clock", "env_kwargs": env_kwargs}
    return short_agent(algo, output_dir, None, algo_kwargs, **overrides)


def watch(agent, callbacks=()):
    """Train; and keep each update's batch and metrics, the recording envs and the metric rows."""
    batches, updates, update = [], [], agent.algorithm.update

    def recording(batch):
        batches.append(deepcopy(batch))
        outcome = update(batch)
        updates.append(outcome.metrics)
        return outcome

    agent.algorithm.update = recording
    Clock.recorded.clear()
    result = agent.learn(callbacks)
    lines = (result.run_dir / "metrics.jsonl").read_text().splitlines()
    rows = [json.loads(line) for line in lines]
    envs = [env for env in Clock.recorded if env.actions]
    return SimpleNamespace(result=result, batches=batches, updates=updates, envs=envs, rows=rows)


def joined(batches):
    first = batches[0]
    if isinstance(first, dict):
        return {name: joined([each[name] for each in batches]) for name in first}
    if isinstance(first, tuple):
        return first._make(map(joined, zip(*batches, strict=True)))
    return None if first is None else torch.cat(batches)


def series(rows, name):
    return [(row["global_step"], row[name]) for row in rows if name in row]


def weights(module):
    return torch.cat([tensor.flatten().double() for tensor in module.state_dict().values()])


def make_constant(network, value):
    """Make a dense network give `value` for every input."""
    *_, weight, bias = network.parameters()
    weight.detach().zero_()
    bias.detach().fill_(value)
