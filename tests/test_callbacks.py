"""Callbacks: what they are told, and when."""

import pytest

from rl_runner import Callback, TrainConfig, load, train

pytestmark = pytest.mark.usefixtures("my_envs")


def corridor(algo="a2c", **algo_kwargs):
    return TrainConfig(
        algo=algo,
        env_id="my_envs:Corridor",
        total_timesteps=20,
        eval_interval=10,
        eval_episodes=1,
        algo_kwargs=algo_kwargs,
    )


class Recorder(Callback):
    def __init__(self):
        self.calls, self.results = [], {}

    def note(self, stage, progress, result=None):
        self.calls.append(f"{stage}@{progress.global_step}")
        self.results.setdefault(stage, []).append(result)

    def on_train_start(self, progress):
        self.note("start", progress)

    def on_collect_end(self, progress, result):
        self.note("collect", progress, result)

    def on_update_end(self, progress, result):
        self.note("update", progress, result)

    def on_eval_end(self, progress, result):
        self.note("eval", progress, result)

    def on_train_end(self, progress, result):
        self.note("end", progress, result)


@pytest.mark.parametrize(
    "config",
    [corridor(num_steps=10), corridor("dqn", learning_starts=0, train_frequency=10)],
    ids=["on-policy", "off-policy"],
)
def test_each_stage_is_reported_in_order_with_its_result(run_files, config):
    recorder = Recorder()
    result = train(config, [recorder, Callback()])
    run, results = run_files(result.run_dir), recorder.results
    stages = "start@0 collect@10 update@10 eval@10 collect@20 update@20 eval@20 end@20"
    assert recorder.calls == stages.split()
    assert [collected.num_env_steps for collected in results["collect"]] == [10, 10]
    assert [len(collected.episodes) for collected in results["collect"]] == [3, 3]
    assert float(results["update"][-1].metrics["loss"]) == result.metrics["loss"]
    assert [row["eval_return_mean"] for row in results["eval"]] == run.values("eval_return_mean")
    assert results["end"] == [result]
    assert run.weights() == run_files(train(config).run_dir).weights()


@pytest.mark.parametrize(
    ("hook", "step"),
    [("on_train_start", 0), ("on_collect_end", 5), ("on_update_end", 5), ("on_eval_end", 10)],
)
def test_request_stop_ends_the_run_with_an_evaluation_and_a_checkpoint(run_files, hook, step):
    stopper = Callback()
    setattr(stopper, hook, lambda progress, *_: progress.request_stop("good enough"))
    result = train(corridor(num_steps=5), [stopper])
    run = run_files(result.run_dir)
    assert (run.record["status"], run.record["reason"]) == ("finished", "good enough")
    assert result.metrics["global_step"] == run.checkpoint()["global_step"] == step
    assert [row["global_step"] for row in run.rows("eval_return_mean")] == [step]
    assert load(result.run_dir).evaluate()["eval_return_mean"] == 3


def test_an_error_in_a_callback_reaches_the_caller_and_fails_the_run(run_files, workdir):
    class Faulty(Callback):
        def on_eval_end(self, progress, result):
            raise KeyError("no such metric")

    with pytest.raises(KeyError, match="no such metric"):
        train(corridor(), [Faulty()])
    (folder,) = (workdir / "outputs").iterdir()
    assert run_files(folder).record["status"] == "failed"
