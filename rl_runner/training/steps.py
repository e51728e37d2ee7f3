"""What the loops ask of an algorithm, each as one routine from arrays to arrays."""

from collections.abc import Callable
from functools import partial
from typing import Any

from rl_runner.algorithms.base import Algorithm, UpdateResult
from rl_runner.algorithms.off_policy import OffPolicyAlgorithm, OneStepAlgorithm
from rl_runner.algorithms.on_policy import OnPolicyAlgorithm
from rl_runner.core.batches import ReplayBatch
from rl_runner.core.tensors import Observations, from_leaves, leaves_of, to_tensors
from rl_runner.envs.stepping import EnvGroup
from rl_runner.native.routines import Routine

# The methods that run as Python round an update's kernels.
_ROUND_LEARNING = (
    "prepare",
    "gradient_step",
    "draw_loss_noise",
    "update_network",
    "update_networks",
    "update_critic",
    "update_actor_and_targets",
)


def on_policy_routines(algorithm: OnPolicyAlgorithm, envs: EnvGroup) -> dict[str, Routine]:
    return {
        "decide": _acting(algorithm, _decide, envs),
        "value": Routine("Valuing", algorithm, _value, ("prepare", "value")),
    }


def off_policy_routines(algorithm: OffPolicyAlgorithm, envs: EnvGroup) -> dict[str, Routine]:
    learning = partial(Routine, "Learning", algorithm, methods=_ROUND_LEARNING)
    return {
        "warm up": _acting(algorithm, _act_randomly, envs),
        "explore": _acting(algorithm, _explore, envs),
        "learn": learning(partial(_gradient_step, False)),
        "learn with the actor": learning(partial(_gradient_step, True)),
    }


def _acting(algorithm: Algorithm, way: Callable[..., Any], envs: EnvGroup) -> Routine:
    name = "Acting in the tensor env" if envs.tensor_env else "Acting"
    return Routine(
        name,
        algorithm,
        partial(way, envs.begin_step),
        ("observe", "explore", "act_randomly", "to_env"),
        envs.tensor_env,
    )


def _decide(
    begin_step: Any, algorithm: OnPolicyAlgorithm, observations: Observations, *carry: Any
) -> Any:
    observations = beside(algorithm.observe(observations), carry)
    decision = algorithm.explore(observations)
    return observations, decision, begin_step(algorithm.to_env(decision.actions))


def _value(algorithm: OnPolicyAlgorithm, observations: Observations, *carry: Any) -> Any:
    return algorithm.value(beside(algorithm.prepare(observations), carry))


def beside(observations: Observations, carry: tuple[Any, ...]) -> Observations:
    return from_leaves((*leaves_of(observations), *carry))


def _explore(begin_step: Any, algorithm: OffPolicyAlgorithm, observations: Observations) -> Any:
    actions = algorithm.explore(algorithm.observe(observations))
    return actions, begin_step(algorithm.to_env(actions))


def _act_randomly(
    begin_step: Any, algorithm: OffPolicyAlgorithm, observations: Observations
) -> Any:
    actions = algorithm.act_randomly(algorithm.observe(observations))
    return actions, begin_step(algorithm.to_env(actions))


def update_from_replay(
    algorithm: Any, routines: dict[str, Routine], arrays: tuple[Any, ...]
) -> UpdateResult:
    """Natively the result holds arrays, since making tensors is much of a small update's time."""
    if algorithm.backend and getattr(algorithm.update, "__func__", None) is OneStepAlgorithm.update:
        learn = routines["learn with the actor" if algorithm.is_actor_due() else "learn"]
        metrics, priorities = learn(*arrays)
        algorithm.gradient_steps += 1
        return UpdateResult(metrics, 1, priorities)
    tensors = (array if array is None else to_tensors(array, algorithm.device) for array in arrays)
    return algorithm.update(_prepared(algorithm, *tensors))


def _gradient_step(moves_actor: bool, algorithm: OneStepAlgorithm, *fields: Any) -> Any:
    return algorithm.gradient_step(_prepared(algorithm, *fields), moves_actor)


def _prepared(
    algorithm: Algorithm, before: Any, actions: Any, rewards: Any, after: Any, *rest: Any
) -> ReplayBatch:
    return ReplayBatch(algorithm.prepare(before), actions, rewards, algorithm.prepare(after), *rest)
