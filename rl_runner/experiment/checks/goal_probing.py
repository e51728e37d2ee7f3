"""What hindsight rests on, tried on real steps before a run."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

import numpy as np

from rl_runner.core.randomness import seeded_globals
from rl_runner.data.goal_rules import GoalRules, Judge
from rl_runner.data.store import Block
from rl_runner.envs.checks.contract import Objection
from rl_runner.envs.groups.choosing import NO_INFO, batched_envs, take_step
from rl_runner.envs.groups.stepping import EnvGroup, PlainEnvs
from rl_runner.envs.making.factory import Recipe
from rl_runner.envs.restoring.inner_state import held_by
from rl_runner.errors import InputError, RunError
from rl_runner.spaces import ActionLayout, ObservationLayout
from rl_runner.system.object_graph import fingerprint

_STEPS = 12
_NO_SPARE = (
    "algo.her: compute_reward or compute_terminated changes {}, and no second one can be made to "
    "ask in its place. Let those methods change nothing, or pass a function that makes a new env "
    "at each call."
)


def try_goals(
    recipe: Recipe, layout: ObservationLayout, actions: ActionLayout
) -> tuple[bool, list[Objection]]:
    """Whether a spare env must be asked about goals, as asking changes it, and what is wrong."""
    name = recipe.scenario.id
    with seeded_globals(0, "probe"), _opened(recipe, layout) as envs:
        try:
            steps, again = (_play(envs, layout, actions) for _ in range(2))
            rules, held = GoalRules(envs.judge, layout), fingerprint(held_by(envs.env))
            _ask_about(steps, rules)
            # An attribute that is new may be a cache. The env may also lie in another process.
            is_changed = not held.items() <= fingerprint(held_by(envs.env)).items() or (
                _bytes_of(steps) == _bytes_of(again)
                and _bytes_of(steps) != _bytes_of(_play(envs, layout, actions, rules))
            )
        except RunError as error:
            raise InputError(f"{name}: {error}.") from None
        if is_changed and not _has_a_spare(recipe, layout):
            return False, [Objection(_NO_SPARE.format(name))]
        try:
            for step in steps:
                rules.observe(step)
        except RunError as error:
            return is_changed, [Objection(f"{name}: {error}.")]
        return is_changed, []


@contextmanager
def spare_judge(recipe: Recipe, layout: ObservationLayout) -> Iterator[Judge]:
    """Of one more env, which plays no episode."""
    with ExitStack() as stack:
        with seeded_globals(0, "probe"):
            envs = stack.enter_context(_opened(recipe, layout))
            envs.reset(range(envs.count))
        yield envs.judge


def _has_a_spare(recipe: Recipe, layout: ObservationLayout) -> bool:
    with suppress(Exception), spare_judge(recipe, layout):
        return True
    return False


@contextmanager
def _opened(recipe: Recipe, layout: ObservationLayout) -> Iterator[EnvGroup]:
    recipe = recipe.for_a_check()
    one = PlainEnvs(recipe, layout, NO_INFO, range(1))
    with closing(batched_envs(recipe, NO_INFO) if recipe.is_batched else one) as envs:
        envs.open()
        yield envs


def _play(
    envs: EnvGroup, layout: ObservationLayout, actions: ActionLayout, rules: GoalRules | None = None
) -> list[Block]:
    """The same steps each time. With `rules`, it asks about goals between them."""
    generator, rows, steps = np.random.default_rng(0), envs.reset(range(envs.count)), []
    for _ in range(_STEPS):
        step = take_step(envs, actions.trial(envs.count, layout.masks_in(rows), generator))
        seen = {"observations": rows, "next_observations": step.next_observations}
        steps.append(seen | step.columns())
        rows = step.observations
        if rules is not None:
            _ask_about(steps[-1:], rules)
    return steps


def _ask_about(steps: list[Block], rules: GoalRules) -> None:
    """Goals that are missed, and then goals that are reached."""
    rows = np.concatenate([step["next_observations"] for step in steps])
    nothing = np.zeros(len(rows), np.float32)
    for field in (rules.desired, rules.achieved):
        rules.outcomes(rules.real(rows, rows, nothing, nothing != 0, ...), rows[field])


def _bytes_of(steps: list[Block]) -> list[bytes]:
    return [step["next_observations"].tobytes() + step["rewards"].tobytes() for step in steps]
