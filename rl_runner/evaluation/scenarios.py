"""An evaluation that also plays the config's `scenarios`, and gives one row for them all."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager

import gymnasium as gym

from rl_runner.config.train_config import TrainConfig
from rl_runner.envs.making.factory import Recipe, scenario_recipes
from rl_runner.errors import RunError
from rl_runner.evaluation.actors import Actor
from rl_runner.evaluation.evaluator import Evaluator
from rl_runner.evaluation.matches import Opponent
from rl_runner.evaluation.witnesses import Witness
from rl_runner.spaces import ObservationLayout


class ScenarioEvaluator(Evaluator):
    """Every scenario plays episodes with the seeds of the main env's, so only its keys differ."""

    def __init__(
        self,
        actor: Actor,
        layout: ObservationLayout,
        config: TrainConfig,
        recipe: Recipe,
        opponents: Mapping[str, Opponent] = {},
    ) -> None:
        """Each of the `opponents` but the first is one more scenario."""
        first, *others = opponents or [""]
        super().__init__(actor, layout, config, recipe, opponents.get(first))
        self.scenarios = {
            name: Evaluator(actor, layout, config, own, self.opponent)
            for name, own in scenario_recipes(config, recipe).items()
        }
        for name in others:
            self.scenarios[name] = Evaluator(actor, layout, config, recipe, opponents[name])

    def evaluate(
        self,
        keep_going: Callable[[], bool] = lambda: True,
        opened: Callable[[int], AbstractContextManager[gym.Env]] | None = None,
        witness: Witness | None = None,
    ) -> dict[str, float]:
        row = super().evaluate(keep_going, opened, witness)
        for name, evaluator in self.scenarios.items():
            try:
                own = evaluator.evaluate(keep_going, None, witness and witness.of_scenario(name))
            except RunError as error:
                place = (
                    f"in scenarios.{name}" if name in self.config.scenarios else f"against {name}"
                )
                raise RunError(f"{place}, {error}") from error
            row |= {f"{metric}/{name}": value for metric, value in own.items()}
            self.watch.harm = self.watch.harm or evaluator.watch.harm
        return row
