"""Findings of real runs: their evidence, their advice, and what random play must leave alone."""

import json
import shlex
import signal
import warnings
from dataclasses import replace

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

from rl_runner import Callback, load, load_config, train
from rl_runner.evaluation.witnesses import Transition
from rl_runner.registry import list_algorithm_specs
from rl_runner.spaces import ActionLayout, ObservationLayout
from rl_runner.training.findings.advice import advice_in
from rl_runner.training.findings.evidence import Bound, Span
from rl_runner.training.findings.tally import Tally
from tests.quick import named
from tests.training.ailing_envs import Fragile, Heater

HEATER = "env.id=tests.training.ailing_envs:Heater"
SMALL = "algo.hidden_sizes=[4] compile=false eval_interval=0 eval_episodes=4"
PPO = f"algo=ppo algo.num_steps=20 algo.minibatch_size=20 algo.update_epochs=1 {SMALL} {HEATER}"
PPO += " total_timesteps=40"
LEARNERS = [spec for spec in list_algorithm_specs() if not spec.algorithm.needs_data]


def config(line=""):
    return load_config(*f"{PPO} {line}".split())


def the_one(findings, beginning):
    (finding,) = [each for each in findings if each.startswith(beginning)]
    return finding


def test_a_tally_sums_up_interleaved_episodes():
    layout = ObservationLayout(Dict({"gear": Discrete(3), "speed": Box(-999, 999, (2,))}))
    actions = ActionLayout(Dict({"mode": Discrete(2), "volts": Box(-24, 24, (2,))}))
    tally = Tally(actions, layout.leaves)
    tally.start(layout)
    for n in range(600):
        seen = layout.stack([{"gear": 0, "speed": [n, -2]}])
        action = np.array([1, 23.9, 24 if n % 4 else -24])
        ends = False, False, n == 599
        tally.see(Transition(1 - n % 2, n // 2, seen, action, n % 2, seen, *ends, {}))
    play = tally.play()
    assert (play.returns, play.lengths, play.cut) == ([300, 0], [300, 300], 1)
    assert play.rewards == Span("reward", 0, 1, 0.5)
    assert play.inputs == [
        Span("observation.speed[0]", 0, 599, 299.5),
        Span("observation.speed[1]", -2, -2, 2),
    ]
    assert play.bounds == [Bound("action.volts[0]", 24, 1), Bound("action.volts[1]", 24, 0.75)]


def test_findings_reach_every_place_and_their_command_mends_them(cli):
    first = cli(f"{PPO} preset=paper run_dir=run")
    findings, record = first.result["findings"], first.run.record
    assert "observation.kelvin[0] runs from 290 to 299" in the_one(findings, "Inputs are far")
    assert the_one(findings, "Rewards are far")
    assert record["findings"] == findings
    chance = record["random_play"]["eval_return_mean"]
    assert chance == pytest.approx(2500, abs=1000)
    again, listed = cli("resume run_dir=run"), cli("list run_dir=run")
    assert again.result["findings"] == listed.result["findings"] == findings
    for text in (first.stderr, again.stderr, (first.run.path / "run.log").read_text()):
        assert f"Random play on the same episodes: return {chance:.0f} ±" in text
        assert all(finding in text for finding in findings)
    assert "finding: Inputs are far" in listed.stderr
    command = first.stderr.partition("Try the first with:\n")[2].splitlines()[0]
    mended = cli("", *shlex.split(command.partition("rl_runner")[2])).result["findings"]
    assert not [finding for finding in mended if "far from 1" in finding]


def test_a_program_that_treats_warnings_as_errors_gets_them_also_of_a_stored_run(workdir, caplog):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        new, stored = (train(config("preset=paper run_dir=run")) for _ in range(2))
    assert new.findings == stored.findings != []
    assert caplog.text.count(new.findings[0]) == 2


@pytest.mark.parametrize("spec", LEARNERS, ids=lambda spec: spec.name)
@pytest.mark.slow
def test_every_algorithm_takes_its_own_advice(cli, spec):
    line = f"algo={spec.name} preset=paper {SMALL} {HEATER} total_timesteps=40 eval_max_steps=3"
    line += f" env.discrete={'discrete' in spec.algorithm.action_kinds}"
    line += " algo.critic_hidden_sizes=[4]" * (spec.name in ("xqc", "crossq"))
    line += " algo.num_steps=64" * (spec.name == "ppo")
    seen = set()
    for pay in (1000, 0):
        failed = cli(f"{line} env.pay={pay}")
        for finding in failed.result["findings"]:
            seen.add(finding[:10])
            words, run = advice_in(finding), failed.run.path
            if words[0].startswith("mode="):
                assert cli(f"run_dir={run}", *words).status == 0, finding
            else:  # which plans the run, and so refuses what it could not take
                changed = load_config("--config", str(run / "config.yaml"), *words)
                assert type(load(run))(changed).config != load(run).config, finding
    assert {"Inputs are", "No reward ", "Every eval"} <= seen


@pytest.mark.slow
def test_an_action_at_its_bound_is_named(workdir):
    class Jam(Callback):
        def on_update_end(self, progress, result):
            for name, weight in progress.algorithm.policy.named_parameters():
                weight.data.fill_(50.0 if name.endswith("bias") else 0.0)

    finding = the_one(train(config(), [Jam()]).findings, "An action is stuck")
    assert "action[0] is 2 in 100% of the steps" in finding


@pytest.mark.slow
def test_a_muted_clock_is_a_finding_only_beside_another(cli):
    healthy, ailing = cli(PPO), cli(f"{PPO} env.pay=0")
    assert healthy.result["findings"] == []
    assert "The policy is not shown observation.hours[0], which" in healthy.stderr
    finding = the_one(ailing.result["findings"], "The policy is not shown observation.hours[0],")
    assert "is not shown" not in cli(PPO, *advice_in(finding)).stderr


@pytest.mark.slow
def test_random_play_is_that_of_algo_random(cli):
    played = cli(f"{PPO} seed=3").result["random_play"]
    agent = cli(f"algo=random {HEATER} eval_episodes=4 seed=3").result
    assert played.items() <= agent["metrics"].items()
    assert (agent["findings"], agent["random_play"]) == ([], None)


def test_random_play_leaves_no_trace_also_in_an_extended_run(workdir, run_files):
    runs = []
    for plays in (True, False):
        result = train(config(f"eval_random={plays}"))
        runs.append(run_files(load(result.run_dir).learn(total_timesteps=80).run_dir))
    one, other = runs
    assert one.record["exact"]
    assert one.record["random_play"]
    assert other.record["random_play"] is None
    assert [one.weights(name) for name in ("last", "best")] == [
        other.weights(name) for name in ("last", "best")
    ]
    for metric in ("episode_return", "eval_return_mean"):
        assert one.values(metric) == other.values(metric)


@pytest.mark.parametrize("mishap", named(Fragile.mishaps, ["error", "SIGTERM"]))
def test_a_mishap_in_random_play_leaves_the_run_finished(cli, workdir, monkeypatch, mishap):
    def is_over():
        path = workdir / "run" / "run.json"
        return path.exists() and json.loads(path.read_text())["status"] == "finished"

    monkeypatch.setattr(Fragile, "is_over", staticmethod(is_over))
    outcome = cli(
        f"{PPO.replace('Heater', 'Fragile')} preset=paper run_dir=run", f"env.mishap={mishap}"
    )
    record = json.loads((workdir / "run" / "run.json").read_text())
    assert outcome.status == {"SIGTERM": 143, "two Ctrl-C": 130}.get(mishap, 0)
    assert "Random play, which eval_random=false leaves out, was given up" in outcome.stderr
    assert (record["status"], record["random_play"]) == ("finished", None)
    assert the_one(record["findings"], "Inputs are far")
    assert (workdir / "run" / "checkpoints" / "last.pt").exists()


def test_the_files_that_an_env_writes_are_the_policys_in_the_end(workdir):
    for plays in (True, False):
        train(
            config(
                f"env.id=tests.training.ailing_envs:Diarist env.diary={plays}_ eval_random={plays}"
            )
        )
    kept, plain = (
        [file.read_text() for file in sorted(workdir.glob(f"{p}_*"))] for p in (True, False)
    )
    assert kept == plain != []


def test_the_scenarios_are_not_played_again(monkeypatch):
    lengths, reset = [], Heater.reset

    def counted(env, **options):
        lengths.append(env.length)
        return reset(env, **options)

    class Forget(Callback):
        def on_eval_end(self, progress, result):
            lengths.clear()

    monkeypatch.setattr(Heater, "reset", counted)
    train(replace(config(""), scenarios={"short": {"length": 2}}), [Forget()])
    assert set(lengths) == {5}


class Stop(Callback):
    def __init__(self, step):
        self.step = step

    def on_collect_end(self, progress, result):
        if progress.global_step == self.step:
            signal.raise_signal(signal.SIGINT)


@pytest.mark.slow
@pytest.mark.parametrize("step", [40, 100])
def test_a_resumed_run_has_the_findings_of_a_straight_one(workdir, run_files, step):
    line = "preset=paper total_timesteps=100 eval_interval=20"
    straight = train(config(line))
    with pytest.raises(KeyboardInterrupt):
        train(config(f"{line} run_dir=run"), [Stop(step)])
    assert "findings" not in run_files("run").record
    assert load("run").learn().findings == straight.findings != []
    assert (
        run_files("run").record["random_play"] == run_files(straight.run_dir).record["random_play"]
    )


@pytest.mark.slow
def test_a_run_that_died_after_its_last_checkpoint_has_them_too(workdir, run_files):
    straight = train(config("preset=paper run_dir=run"))
    record = run_files("run").record
    (workdir / "run" / "run.json").write_text(json.dumps(record | {"status": "running"}))
    assert load("run").learn().findings == straight.findings != []
    assert len(run_files("run").record["resumes"]) == 1
