"""The order of the hooks, what they are told, and stopping from them."""

import json

import pytest
import torch

from rl_runner import Callback, load
from tests.quick import named
from tests.training.watching import clock_agent, series, watch, weights


class Diary:
    """Writes down every hook, and asks to stop at `stop_at`, a (stage, step)."""

    def __init__(self, stop_at=None):
        self.stop_at, self.stages, self.calls = stop_at, [], []
        for stage in ("train_start", "collect_end", "update_end", "eval_end", "train_end"):
            setattr(self, f"on_{stage}", lambda *args, stage=stage: self.note(stage, *args))

    def note(self, stage, progress, result=None):
        self.stages.append((stage, progress.global_step))
        self.calls.append((stage, progress, result))
        if self.stages[-1] == self.stop_at:
            progress.request_stop("seen enough")

    def results(self, stage):
        return [result for name, _, result in self.calls if name == stage]


def test_order_on_policy(tmp_path):
    diary = Diary()
    clock_agent("ppo", tmp_path, total_timesteps=64, eval_interval=32).learn([diary])
    rollouts = [(stage, n) for n in (32, 64) for stage in ("collect_end", "update_end", "eval_end")]
    assert diary.stages == [("train_start", 0), *rollouts, ("train_end", 64)]


def test_order_off_policy(tmp_path):
    diary, settings = Diary(), {"learning_starts": 8, "train_frequency": 8, "gradient_steps": 2}
    clock_agent("sac", tmp_path, (), settings, total_timesteps=24).learn([diary])
    rounds = [(stage, n) for n in (16, 24) for stage in ("collect_end", "update_end", "update_end")]
    ending = [("eval_end", 24), ("train_end", 24)]
    assert diary.stages == [("train_start", 0), ("collect_end", 8), *rounds, *ending]


@pytest.mark.parametrize("algo", named(["ppo", "td3"], quick=["td3"]))
def test_hooks_are_told_what_the_run_records(algo, tmp_path):
    diary = Diary()
    seen = watch(clock_agent(algo, tmp_path), [diary])
    collected = diary.results("collect_end")
    assert sum(result.num_env_steps for result in collected) == 160
    returns = [episode["episode_return"] for result in collected for episode in result.episodes]
    assert returns == [value for _, value in series(seen.rows, "episode_return")] == [3] * 52
    assert diary.results("eval_end")[0].items() <= seen.result.metrics.items()
    assert diary.results("train_end") == [seen.result]
    gradient_steps = 0
    for stage, progress, result in diary.calls:
        gradient_steps += result.num_gradient_steps if stage == "update_end" else 0
        assert progress.total_gradient_steps == gradient_steps
        assert (progress.total_timesteps, progress.run_dir) == (160, seen.result.run_dir)
    assert gradient_steps == seen.result.metrics["total_gradient_steps"] > 0
    name, loss = next(iter(diary.results("update_end")[-1].metrics.items()))
    assert float(loss) == seen.result.metrics[name]
    alone = clock_agent(algo, tmp_path)
    alone.learn([Callback()])
    assert weights(alone.algorithm.policy).equal(
        weights(load(seen.result.run_dir).algorithm.policy)
    )


@pytest.mark.parametrize(
    "stop_at", [("train_start", 0), ("collect_end", 64), ("update_end", 64), ("eval_end", 100)]
)
@pytest.mark.parametrize("algo", named(["ppo", "dqn"], quick=["dqn"]))
def test_a_stopped_run_is_evaluated_and_saved(algo, stop_at, tmp_path):
    diary, step = Diary(stop_at), stop_at[1]
    agent = clock_agent(algo, tmp_path, eval_interval=100)
    result = agent.learn([diary])
    assert diary.stages[-2:] == [("eval_end", step), ("train_end", step)]
    assert diary.stages.count(("eval_end", step)) == 1
    assert (result.metrics["global_step"], result.metrics["eval_return_mean"]) == (step, 3)
    record = json.loads((result.run_dir / "run.json").read_text())
    assert (record["status"], record["global_step"]) == ("finished", step)
    assert record["reason"] == "seen enough"
    assert "seen enough" in (result.run_dir / "run.log").read_text()
    saved = load(result.checkpoint_path)
    assert torch.equal(weights(saved.algorithm.policy), weights(agent.algorithm.policy))


def test_a_callback_needs_only_the_hooks_that_it_uses(tmp_path):
    class Ends(list):
        def on_train_end(self, progress, result):
            self.append(result)

    ends = Ends()
    assert [clock_agent("a2c", tmp_path).learn([ends])] == ends


def test_an_error_in_a_callback_reaches_the_caller_and_fails_the_run(tmp_path, run_files):
    class Faulty(Callback):
        def on_eval_end(self, progress, result):
            raise KeyError("no such metric")

    with pytest.raises(KeyError, match="no such metric"):
        clock_agent("a2c", tmp_path).learn([Faulty()])
    (folder,) = tmp_path.iterdir()
    assert run_files(folder).record["status"] == "failed"
