"""A callback that a run would never call is refused before training."""

from dataclasses import replace

import pytest

from rl_runner import Callback, InputError, train
from rl_runner.training.callbacks import checked_callbacks
from tests.experiment.interruptions import walk_config


class EveryStep(Callback):
    def on_step(self, progress):
        pass

    def on_log(self, progress, row):
        pass


def with_method(name, method=lambda self, progress, result: None):
    return type("Mine", (Callback,), {name: method})()


def stop_early(progress):
    pass


async def awaited(self, progress, result):
    pass


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([EveryStep()], "EveryStep has on_step, which no run calls.*nearest.*on_collect_end"),
        ([with_method("_on_step")], "has _on_step, .*on_collect_end"),
        ([with_method("on_evaluation_end")], "Did you mean on_eval_end"),
        ([with_method("after_evaluation")], "Mine .* never be called"),
        ([with_method("__call__")], "Mine .* never be called"),
        ([stop_early], "stop_early .* never be called. Subclass rl_runner.Callback"),
        ([EveryStep], r"is a class. Pass an instance: EveryStep\(\)"),
        (stop_early, "must be a list.*not stop_early"),
        (with_method("on_log"), "must be a list.*not Mine"),
        (100_000, "total_timesteps from its config"),
        ([with_method("on_train_end", lambda self: None)], r"on_train_end\(self, progress, result"),
        ([with_method("on_eval_end", awaited)], "plain `def on_eval_end"),
    ],
)
def test_the_cause_and_the_way_out_are_named(given, message):
    with pytest.raises(InputError, match=message):
        checked_callbacks(given)


def test_one_of_stable_baselines3_is_refused():
    theirs = pytest.importorskip("stable_baselines3.common.callbacks")
    with pytest.raises(InputError, match=r"CheckpointCallback has _?on_step.*rl_runner\.Callback"):
        checked_callbacks([theirs.CheckpointCallback(10, "unused")])


def test_nothing_is_written_whether_it_is_given_or_configured(workdir):
    config = walk_config("dqn", "run")
    with pytest.raises(InputError, match="stop_early"):
        train(config, [stop_early])
    with pytest.raises(InputError, match="on_step"):
        train(replace(config, callbacks=[{"class": f"{__name__}:EveryStep"}]))
    assert not (workdir / "run").exists()


def test_a_helper_or_a_handler_that_is_named_like_a_hook_is_no_fault():
    class Records(Callback):
        def __init__(self):
            self.on_record = print

        def on_collect_end(self, progress, result):
            [self.on_episode(episode) for episode in result.episodes]

        def on_episode(self, episode):
            self.on_record(episode)

    callbacks = [Records(), Callback()]
    assert checked_callbacks(iter(callbacks)) == callbacks
