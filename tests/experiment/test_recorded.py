"""Whole runs on recorded steps: without an env, with one to be evaluated in, and before one."""

import csv
import json
import re
import shlex
import shutil
import signal
from functools import partial

import numpy as np
import pytest

import rl_runner
from rl_runner import Callback, InputError, RunError, TrainConfig, algorithms, train
from rl_runner.system.signals import Stopped
from rl_runner.training import loop
from tests.conftest import RunFiles
from tests.experiment.interruptions import outcome_of, train_through
from tests.manual import example
from tests.quick import named
from tests.tiny_envs import ALGORITHMS_AND_KINDS, SOLVED, TASKS, Aim, Choose, is_on_policy

pytestmark = pytest.mark.usefixtures("workdir")

COLUMNS = {"observation": ["stage", "cue", "score"], "action": ["answer"], "reward": "paid"}
COLUMNS |= {"episode": "game", "terminated": "over"}
KEYS = "data.path=logs.csv " + shlex.join(
    f"data.{k}={v}".replace("'", "") for k, v in COLUMNS.items()
)
OFFLINE = [("bc", "discrete"), ("bc", "bounded"), ("iql", "bounded"), ("td3_bc", "bounded")]
OFFLINE += [("cql", "discrete")]
ONLINE = [(algo, kind) for algo, kind in ALGORITHMS_AND_KINDS if not is_on_policy(algo)]


def write_logs(kind="bounded", is_expert=False, games=40, unit=1.0, path="logs.csv"):
    env = Aim() if kind == "bounded" else Choose()
    env.action_space.seed(0)
    with open(path, "w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["game", *COLUMNS["observation"], "answer", "paid", "over"])
        for game in range(games):
            (seen, _), is_over = env.reset(seed=game), False
            while not is_over:
                best = np.float32([2 + 1.2 * seen[1]]) if kind == "bounded" else int(seen[1]) + 1
                action = best if is_expert else env.action_space.sample()
                following, paid, is_over, _, _ = env.step(action)
                cells = *(unit * seen).tolist(), np.ravel(action).item(), unit * paid
                writer.writerow([game, *cells, int(is_over)])
                seen = following


def config_for(algo, kind=None, updates=50, data=(), **fields):
    """Without a kind of task, it has no env."""
    own = {"env_id": TASKS[kind], "eval_episodes": 2, "eval_random": False} if kind else {}
    own |= {"total_timesteps": 0, "eval_interval": 22, "log_interval": 15, "compile": False}
    own["algo_kwargs"] = {"hidden_sizes": [8], "batch_size": 8}
    keys = {"path": "logs.csv", **COLUMNS, "updates": updates, **dict(data)}
    return TrainConfig(algo=algo, data=keys, **own | fields)


def stopped_after(config, updates, monkeypatch):
    """Without a callback, which would have each update made alone."""
    original = loop.DataFirst.updates

    def stopping(trainer):
        yield from original(trainer)
        if trainer.algorithm.gradient_steps >= updates:
            signal.raise_signal(signal.SIGTERM)

    with monkeypatch.context() as patch:
        patch.setattr(loop.DataFirst, "updates", stopping)
        with pytest.raises(Stopped) as stop:
            train(config)
    return RunFiles(stop.value.run_dir)


def test_without_an_env_it_reports_held_out_losses_and_no_return(cli):
    write_logs(is_expert=True)
    outcome = cli(f"algo=bc {KEYS} data.updates=300 algo.batch_size=16 eval_interval=150")
    run, metrics = outcome.run, outcome.result["metrics"]
    assert re.fullmatch(r"bc-logs-seed0.*|.*-bc-logs-seed0.*", run.path.name)
    assert "40 episodes and 80 steps" in outcome.stderr
    assert not [name for row in run.rows() for name in row if "return" in name]
    assert [row["global_step"] for row in run.rows("eval_loss")] == [150, 300]
    assert (metrics["total_gradient_steps"], metrics["eval_steps"]) == (300, 8)
    assert metrics["eval_action_error"] < 0.2
    assert rl_runner.load(run.path).predict([0, 0.5, 0]) == pytest.approx([2.6], abs=0.15)

    assert rl_runner.load_results(run.path).runs[0]["status"] == "finished"
    assert "another order" in cli.refusal(
        f"algo=bc {KEYS} data.observation=[cue,stage,score] init_from={run.path}"
    )
    assert "had no env" in cli.refusal(f"eval run_dir={run.path}")
    played = cli.evaluate(f"run_dir={run.path} env.id={TASKS['bounded']}")
    assert played["eval_return_mean"] > SOLVED
    message = cli.refusal(f"env.id={TASKS['bounded']} init_from={run.path}")
    assert "Give both runs the same env.id" in message


def test_held_out_steps_reach_neither_a_batch_nor_a_statistic():
    write_logs()
    first = train_through(config_for("iql"))
    with open("logs.csv") as file:
        rows = list(csv.reader(file))
    for row in rows[1:]:
        if int(row[0]) % 10 == 9:
            row[2], row[5] = "77", "-500"
    with open("logs.csv", "w", newline="") as file:
        csv.writer(file).writerows(rows)
    second = train_through(config_for("iql"))
    assert first.weights() == second.weights()
    assert second.values("eval_critic_loss")[-1] > 100 * first.values("eval_critic_loss")[-1]
    assert train_through(config_for("iql", eval_interval=0)).weights() == first.weights()


@pytest.mark.parametrize(("algo", "kind"), named(OFFLINE, [("iql", "bounded")]))
def test_units_change_nothing(algo, kind):
    actors = []
    for unit in (1, 2.0**-20):
        write_logs(kind, unit=unit)
        weights = train_through(config_for(algo, eval_interval=0)).weights()
        actors.append({name: each for name, each in weights.items() if name.startswith("network")})
    assert actors[0] == actors[1] != {}


RESUMES = [(*pair, steps, native) for native in (False, True) for pair in OFFLINE for steps in [0]]
RESUMES += [(*pair, 24, False) for pair in [*ONLINE, *OFFLINE[2:]]]
RESUMES += [("sac", "bounded", 24, True), ("rainbow", "discrete", 24, True)]


@pytest.mark.parametrize(
    ("algo", "kind", "steps", "is_native"),
    named(RESUMES, [("bc", "discrete", 0, True), ("dqn", "discrete", 24, False)]),
)
def test_a_stopped_run_resumes_exactly(algo, kind, steps, is_native, monkeypatch, unoptimised):
    write_logs(kind)
    config = partial(config_for, algo, kind, total_timesteps=steps, compile=is_native)
    whole = train_through(config())
    assert whole.checkpoint()["native"] == {"changes": 0, "obstacle": None}
    assert "slower" not in (whole.path / "run.log").read_text()
    assert whole.record["metrics"]["total_gradient_steps"] >= 50 + bool(steps)

    stopped = config(run_dir="stopped")
    assert stopped_after(stopped, 21, monkeypatch).record["global_step"] == (0 if steps else 22)
    if steps:
        assert stopped_after(stopped, 51, monkeypatch).record["global_step"] > 0
    resumed = train_through(stopped)
    assert resumed.record["exact"], resumed.record["resumes"]
    assert outcome_of(resumed) == outcome_of(whole)


def test_changed_data_is_noticed_and_data_that_was_saved_again_is_not(cli, monkeypatch):
    write_logs()
    config = config_for("bc", run_dir="run")
    stopped_after(config, 21, monkeypatch)
    write_logs(games=41)
    assert "other steps than this run began with" in cli.refusal("resume run_dir=run")

    write_logs(path="moved.csv")
    with open("moved.csv", "r+", newline="") as file:
        text = file.read()
        file.seek(0)
        file.write("Export of Tuesday\n" + text.replace(",", "\t"))
    run = cli("resume run_dir=run data.path=moved.csv data.updates=60").run
    assert (run.record["exact"], run.record["global_step"]) == (True, 60)
    assert "can only be raised" in cli.refusal("resume run_dir=run data.updates=50")
    assert "cannot go on" in cli.refusal("resume run_dir=run total_timesteps=50")

    assert "finished already" in cli("resume run_dir=run").stderr
    write_logs(games=41, path="moved.csv")
    assert "the data in data.path has changed since" in cli.refusal("resume run_dir=run")


def test_arrays_are_passed_again_and_compared():
    seen = np.float32([[0], [1], [2], [3]])
    arrays = {"observations": seen, "actions": np.array([0, 1, 1, 0]), "truncated": seen[:, 0] == 3}
    arrays["terminated"] = np.zeros(4)
    config = TrainConfig(total_timesteps=0, data={"updates": 5}, algo="bc", run_dir="run")
    assert train(config, data=arrays).metrics["global_step"] == 5
    with pytest.raises(InputError, match=r"data\.path has changed since"):
        train(config, data=arrays | {"observations": -seen})
    with pytest.raises(InputError, match=r"load\(RUN, data=...\)"):
        rl_runner.load("run").learn(total_timesteps=9)
    assert rl_runner.load("run", data=arrays).learn(total_timesteps=9).metrics["global_step"] == 9


AIM = f"env.id={TASKS['bounded']}"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"algo=iql {AIM}", "iql learns from recorded steps"),
        (f"algo=sac {AIM} total_timesteps=0", "at least 1, unless there is a data.path"),
        (f"algo=sac {AIM} data.share=0.2", "data.share needs data.path"),
        (f"algo=sac {AIM} data.paht=logs.csv", "Did you mean data.path"),
        (f"algo=ppo {AIM} {KEYS}", "Clone the data with algo=bc"),
        (f"algo=bc {AIM} {KEYS} total_timesteps=9", "bc learns from data alone"),
        (f"algo=sac {KEYS} total_timesteps=9", "there is no env"),
        (f"algo=iql {KEYS} data.updates=0", "nothing to do"),
        (f"algo=iql {KEYS} data.reward=null", "the data has none"),
        (f"algo=iql {KEYS} data.share=0.2", "data.share has no effect"),
        (f"algo=iql {KEYS} data.imitation=2", "no effect on iql"),
        (f"algo=iql {KEYS} eval_episodes=3", "eval_episodes has no effect, since the run has no"),
        (f"algo=iql {KEYS} env.size=3", "env.* has no effect"),
        (f"algo=iql {AIM} {KEYS} env_workers=1", "since total_timesteps is 0"),
        (f"algo=td3_bc {KEYS} algo.exploration_noise=0.3", "since total_timesteps is 0"),
        (f"algo=bc {KEYS} algo.gamma=0.5", "cloning, which looks at no reward"),
        (f"algo=cql {AIM} {KEYS}", "These algorithms fit: sac, "),
        (f"algo=random {KEYS}", "so it needs an env"),
        (f"algo=bc {KEYS} best_by=eval_length_mean", "evaluated by held-out losses"),
        (f"algo=bc {AIM} {KEYS} best_by=-eval_loss", "evaluated by its episodes"),
        (f"tune algo=iql {KEYS}", "so it needs an env"),
    ],
)
def test_refusals(cli, line, message):
    write_logs(games=3)
    assert message in cli.refusal(line)


@pytest.mark.parametrize(
    ("kind", "line", "algo"),
    [
        ("bounded", "", "iql"),
        ("discrete", "", "cql"),
        ("bounded", "data.reward=null", "bc"),
        ("bounded", AIM, "sac"),
    ],
)
def test_auto_chooses_by_the_data(cli, kind, line, algo):
    write_logs(kind)
    assert cli.resolve(f"{KEYS} {line}")["algo"]["name"] == algo


@pytest.mark.slow
def test_evaluation_never_meets_the_episodes_of_a_recording(cli):
    def cues_of(run):
        path = cli(f"eval run_dir={run.path} record=true").result["recording"]
        with open(path) as file:
            return path, {row["observation[1]"] for row in csv.DictReader(file)} - {"0.0"}

    path, recorded = cues_of(cli(f"algo=random {AIM}").run)
    clone = cli(f"algo=bc {AIM} data.path={path} data.updates=2").run
    child = cli.train(f"algo=ppo {AIM} init_from={clone.path} eval_episodes=10")
    assert len(recorded) == 10
    assert recorded.isdisjoint(cues_of(clone)[1])
    assert cues_of(child)[1] == cues_of(clone)[1]


@pytest.mark.slow
def test_a_recordings_masks_are_obeyed_without_an_env(cli):
    played = cli("algo=random env.id=Taxi-v4 eval_episodes=1").run
    assert cli(f"eval run_dir={played.path} record=true").status == 0
    for algo in ("auto", "bc"):
        run = cli(f"algo={algo} data.path={played.path} data.updates=2").run
        assert run.config["algo"]["action_mask"]


@pytest.mark.slow
def test_new_logs_go_on_from_a_run_without_an_env_in_its_spaces(cli):
    write_logs()
    parent = cli(f"algo=td3 {KEYS} data.updates=2").run
    write_logs(games=5)
    child = cli(f"algo=td3 {KEYS} data.updates=2 init_from={parent.path}").run
    assert child.checkpoint()["action_space"] == parent.checkpoint()["action_space"]
    assert cli(f"resume run_dir={child.path} data.updates=4").run.record["exact"]
    assert "error" in rl_runner.TrainResult(child.path, None, {}).figure().axes[0].get_ylabel()
    assert cli(f"{AIM} {KEYS} data.reward=null data.updates=2").run.config["total_timesteps"] == 0


def test_a_target_network_follows_its_interval_on_data_too(monkeypatch):
    write_logs("discrete")
    moved = []
    monkeypatch.setattr(algorithms.CQL, "update_target", lambda q: moved.append(q.gradient_steps))
    own = {"target_update_interval": 6, "hidden_sizes": [4], "batch_size": 4}
    train(config_for("cql", "discrete", 20, algo_kwargs=own, eval_interval=0))
    assert moved == [6, 12, 18]


class Watching(Callback):
    def __init__(self):
        self.seen = []

    def on_update_end(self, progress, result):
        self.seen.append((progress.global_step, progress.algorithm.imitation.item()))


class Inheriting(algorithms.TD3):
    pass


class Forgetting(algorithms.TD3):
    def update_actor_and_targets(self, batch):
        metrics = self.compute_actor_loss(batch)
        self.actor_optimizer.minimize(metrics["actor_loss"])
        return {}


def test_a_weight_of_imitation_that_a_users_update_never_reads_is_refused():
    write_logs()
    train(config_for(f"{__name__}:Inheriting", updates=2, data={"imitation": 2}))
    with pytest.raises(InputError, match=r"your update never reads self\.imitation"):
        train(config_for(f"{__name__}:Forgetting", updates=2, data={"imitation": 2}))


def test_online_it_never_plays_at_random_and_imitation_fades(monkeypatch):
    write_logs()
    monkeypatch.delattr(algorithms.OffPolicyAlgorithm, "act_randomly")
    config = config_for("td3", "bounded", 3, total_timesteps=20)
    run = RunFiles(train(config, [watching := Watching()]).run_dir)
    assert [row["global_step"] for row in run.rows("eval_return_mean")] == [0, 20]
    assert run.values("total_gradient_steps")[0] == 3
    steps, weights = zip(*watching.seen, strict=True)
    assert steps == (0, 0, 0, *range(3, 21))
    assert weights == pytest.approx([1, 1, 1, 0.6, 0.4, 0.2, *[0] * 15], abs=1e-6)


class OwnBatches(algorithms.SAC):
    def draw_batch(self, replay):
        assert len(replay) > 80
        return replay.transitions() if self.gradient_steps < 2 else replay.sequences(2)


def test_own_batches_are_of_the_data_too_but_sequences_are_refused(register):
    write_logs()
    register(OwnBatches)
    with pytest.raises(RunError, match="sequences does not draw from data"):
        train(config_for("mine", "bounded", 3))


@pytest.mark.parametrize("kind", named(TASKS, ["bounded"]))
def test_ppo_starts_from_a_clone_with_defaults_of_its_own(kind):
    write_logs(kind)
    clone = train_through(config_for("bc", kind, 5))
    agent = rl_runner.PPO(TrainConfig(env_id=TASKS[kind], init_from=clone.path, compile=False))
    seen = np.random.default_rng(0).normal(size=(20, 3))
    assert (agent.predict(seen) == rl_runner.load(clone.path).predict(seen)).all()
    assert agent.config.algo_kwargs["normalize_rewards"]


@pytest.mark.scores
@pytest.mark.parametrize(("algo", "kind"), [*OFFLINE, ("sac", "bounded"), ("dqn", "discrete")])
def test_it_finds_the_best_answer_in_random_play_or_clones_it(algo, kind):
    write_logs(kind, is_expert=algo == "bc", games=2000)
    own = {"td3_bc": {"value_weight": 10}}.get(algo, {})
    fields = {"algo_kwargs": own, "eval_episodes": 100, "eval_interval": 0, "compile": "auto"}
    config = config_for(algo, kind, 5000, {"imitation": 0.1} if algo == "sac" else {}, **fields)
    assert train(config).metrics["eval_return_mean"] > SOLVED


@pytest.mark.slow
def test_sweeps_reports_and_studies(cli):
    write_logs()
    small = "data.updates=40 algo.batch_size=8 algo.hidden_sizes=[8]"
    assert cli(f"-m algo=bc,iql {KEYS} {small} seed=1,2 run_dir=alone").status == 0
    with open("alone/report/summary.md") as file:
        text = file.read()
    assert r"eval\_action\_error in the last" in text
    assert "The lowest on each env is bold" in text

    line = f"-m algo=bc,iql,random {AIM} {KEYS} {small} total_timesteps=0 seed=1,2 run_dir=played"
    assert cli(line).status == 0
    runs = rl_runner.load_results("played").runs
    assert {(run["algo"], run["global_step"]) for run in runs} == {
        ("bc", 40),
        ("iql", 40),
        ("random", 0),
    }
    write_logs(games=41)
    assert "data.path has changed" in cli.refusal(line)

    line = f"tune algo=td3_bc {AIM} {KEYS} {small} tune.trials=2 seed=1 run_dir=study"
    assert cli(f"{line} tune.test_seeds=[5]").status == 0
    assert rl_runner.load_config("--config", "study/best.yaml").length == 40
    with open("study/trials.csv") as file:
        searched = file.readline()
    assert ("value_weight" in searched, "exploration_noise" in searched) == (True, False)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_the_manual_goes_from_a_csv_file_to_a_c_program(process, write):
    write("make_logs.py", example("offline", "logs.csv"))
    write("main.c", example("offline", "policy_act", "c"))
    assert process("python", "make_logs.py").status == 0
    for text in ("run_dir=clone\n", "export_format=c"):
        outcome = process("sh", "-ec", example("offline", text, "sh"))
        assert outcome.status == 0, outcome.stderr
    assert json.loads(outcome.stdout.splitlines()[0])["export_path"].endswith("policy.h")
    watts = float(outcome.stdout.split()[-2])
    assert watts == pytest.approx(2500 * 0.5 + 150 * (21 - 5), rel=0.05)
    with open("clone/export/policy.h") as file:
        assert re.search("inside.*outside.*watts", file.read(), re.DOTALL)
