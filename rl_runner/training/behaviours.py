"""How an algorithm acts while it trains, and which columns it keeps of each step."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from rl_runner.algorithms.base import Algorithm
from rl_runner.algorithms.off_policy import OffPolicyAlgorithm
from rl_runner.algorithms.on_policy import OnPolicyAlgorithm
from rl_runner.core.batches import Inputs
from rl_runner.core.tensors import Observations, mapped, where_needed
from rl_runner.data.carry import Carry
from rl_runner.data.store import Block, leaves_as_columns
from rl_runner.envs.groups.stepping import EnvGroup
from rl_runner.envs.groups.tensor import TensorEnvs
from rl_runner.native.runtime.routines import Routine
from rl_runner.training.collector import Collector


class Behaviour:
    def play(self, collector: Collector, most: int) -> Block:
        """Make one step of every env, or up to `most` steps."""
        raise NotImplementedError

    def leave(self, envs: np.ndarray, observations: np.ndarray) -> Block:
        """The masked envs' episodes end at these observations. Gives columns for that ending."""
        raise NotImplementedError

    def state_dict(self) -> dict[str, Any]:
        parts = vars(self).items()
        return {
            name: part.state_dict() for name, part in parts if isinstance(part, Routine | Carry)
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, saved in state.items():
            getattr(self, name).load_state_dict(saved)


class Sampling(Behaviour):
    """From the policy that learns. It keeps what the networks saw, and what they made of it."""

    def __init__(self, algorithm: OnPolicyAlgorithm, envs: EnvGroup, num_envs: int) -> None:
        self.deciding = _acting(algorithm, _decide, envs)
        self.valuing = Routine("Valuing", algorithm, _value)
        self.memory = Carry(num_envs, algorithm.settings.carry_size)
        self._no_values = np.zeros(num_envs, np.float32)
        self._keeps_what_follows = algorithm.prepares_rollouts

    def play(self, collector: Collector, most: int) -> Block:
        remembered = self.memory.columns
        columns, carry, move = self.deciding(collector.observations, *remembered.values())
        step = collector.step(move)
        if remembered:
            self.memory.advance(carry)
            columns |= remembered
        columns |= step.columns(collector.envs.may_skip)
        columns["final_values"] = self._no_values
        if self._keeps_what_follows:
            columns["next_observations"] = step.next_observations
            columns |= {"next_carry": carry} if remembered else {}
        if step.any_ended:
            if np.count_nonzero(step.truncated):  # from what it remembers before the reset
                columns["final_values"] = self.values(step.next_observations)
            self.memory.forget(step.terminated | step.truncated)
        return columns

    def leave(self, envs: np.ndarray, observations: np.ndarray) -> Block:
        ending = {"final_values": self.values(observations)}
        self.memory.forget(envs)
        return ending

    def values(self, observations: np.ndarray) -> np.ndarray:
        return self.valuing(observations, *self.memory.columns.values())


class SamplingAhead(Sampling):
    """In a tensor env, where all of a step is a function of tensors and many are one call."""

    def __init__(self, algorithm: OnPolicyAlgorithm, envs: TensorEnvs, num_envs: int) -> None:
        super().__init__(algorithm, envs, num_envs)
        self.deciding.function = partial(_play, envs, self._keeps_what_follows)

    def play(self, collector: Collector, most: int) -> Block:
        remembered, last = self.memory.columns, slice(-collector.num_envs, None)
        given = collector.observations, *remembered.values()
        (_, *memory), columns, move = self.deciding.repeat(
            most, *given, explain=lambda earlier: collector.step(earlier[-1])
        )
        step = collector.step(move)
        self.memory.columns = {
            name: rows[last] for name, rows in zip(remembered, memory, strict=True)
        }
        if self._keeps_what_follows:
            columns["next_observations"] = step.next_observations
        return columns | step.columns(may_skip=False)


class Exploring(Behaviour):
    """At random for the first steps. It keeps raw observations, which are prepared when drawn."""

    def __init__(
        self, algorithm: OffPolicyAlgorithm, envs: EnvGroup, random_steps: int, total_steps: int
    ) -> None:
        self.algorithm, self.random_steps, self.total_steps = algorithm, random_steps, total_steps
        self._action_type = algorithm.action_layout.dtype
        self.warming_up = _acting(algorithm, _act_randomly, envs)
        self.exploring = _acting(algorithm, _explore, envs)

    def play(self, collector: Collector, most: int) -> Block:
        observations, before = collector.observations, collector.global_step
        act = self.warming_up if before < self.random_steps else self.exploring
        actions, move = act(observations)
        step = collector.step(move)
        if step.any_ended:
            self.algorithm.end_episodes(step.terminated | step.truncated)
        self.algorithm.advance(collector.global_step, before / self.total_steps)
        columns = step.columns(collector.envs.may_skip)
        columns["observations"], columns["next_observations"] = observations, step.next_observations
        columns["actions"] = actions.astype(self._action_type, copy=False)
        return columns

    def leave(self, envs: np.ndarray, observations: np.ndarray) -> Block:
        self.algorithm.end_episodes(envs)
        return {}


def _acting(algorithm: Algorithm, way: Callable[..., Any], envs: EnvGroup) -> Routine:
    name = "Acting in the tensor env" if envs.tensor_env else "Acting"
    return Routine(name, algorithm, partial(way, envs.begin_step), env=envs.tensor_env)


def _decide(begin_step: Any, algorithm: OnPolicyAlgorithm, raw: Observations, *memory: Any) -> Any:
    seen = algorithm.observe(raw)
    decision = algorithm.explore(Inputs(seen, None, *memory).joined())
    columns = leaves_as_columns(seen) | {
        "actions": decision.actions,
        "log_probs": decision.log_probs,
        "values": decision.values,
    }
    return columns, decision.carry, begin_step(algorithm.to_env(decision.actions))


def _play(
    envs: TensorEnvs,
    keeps_next_carry: bool,
    algorithm: OnPolicyAlgorithm,
    raw: Observations,
    *memory: Any,
) -> Any:
    """`Sampling.play` in tensors. First it gives what it takes at the next step."""
    columns, carry, move = _decide(envs.begin_step, algorithm, raw, *memory)
    truncated, ended = move.truncated.to(algorithm.device), move.ended.to(algorithm.device)
    following = after_any_reset = memory
    if memory:
        columns["carry"], columns["serials"] = memory
        columns |= {"next_carry": carry} if keeps_next_carry else {}
        following = carry, columns["serials"] + 1
        after_any_reset = carry.masked_fill(ended[:, None], 0), columns["serials"] + 1 + ended

    def final_values() -> Tensor:
        last = mapped(lambda leaf: leaf.to(algorithm.device), envs.as_seen(move.last_observations))
        return _value(algorithm, last, *following)

    columns["final_values"] = where_needed(truncated, final_values)
    return (envs.as_seen(move.observations), *after_any_reset), columns, move


def _value(algorithm: OnPolicyAlgorithm, raw: Observations, *memory: Any) -> Any:
    return algorithm.value(Inputs(algorithm.prepare(raw), None, *memory).joined())


def _explore(begin_step: Any, algorithm: OffPolicyAlgorithm, raw: Observations) -> Any:
    actions = algorithm.explore(algorithm.observe(raw))
    return actions, begin_step(algorithm.to_env(actions))


def _act_randomly(begin_step: Any, algorithm: OffPolicyAlgorithm, raw: Observations) -> Any:
    actions = algorithm.act_randomly(algorithm.observe(raw))
    return actions, begin_step(algorithm.to_env(actions))
