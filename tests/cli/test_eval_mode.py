"""`mode=eval`."""

import shutil

import pytest
import torch

from rl_runner import TrainConfig, train

pytestmark = pytest.mark.usefixtures("my_envs")


def evaluation_in(metrics):
    return {key: value for key, value in metrics.items() if key.startswith("eval_")}


@pytest.fixture
def corridor(run_files):
    config = TrainConfig(
        algo="a2c",
        env_id="my_envs:Corridor",
        env_kwargs={"size": 3, "evaluation": {"size": 7, "pay": {"step": 2}}},
        total_timesteps=5,
        eval_interval=0,
        eval_episodes=3,
        run_dir="first",
    )
    return run_files(train(config).run_dir)


@pytest.mark.parametrize("settings", ["", "eval_deterministic=false eval_epsilon=0.3 num_envs=2"])
def test_it_repeats_the_runs_own_last_evaluation(cli, settings):
    run = cli.train(
        f"algo=sac env=pendulum seed=5 env.evaluation.g=12 eval_episodes=3 run_dir=first {settings}"
    )
    metrics = cli.evaluate("run_dir=first")
    assert metrics == evaluation_in(run.record["metrics"])
    assert cli.evaluate("run_dir=first seed=6") != metrics


@pytest.mark.parametrize(
    ("overrides", "episodes", "length", "score"),
    [
        ("", 3, 7, 14),
        ("eval_episodes=5", 5, 7, 14),
        ("eval_max_steps=4", 3, 4, 8),
        ("env.evaluation.size=9", 3, 9, 18),
        ("env.size=9", 3, 9, 18),
        ("env.evaluation.pay.bonus=1", 3, 7, 21),
        ("env.id=my_envs:Generous", 3, 7, 1400),
    ],
)
def test_overrides_apply_on_top_of_the_run(cli, corridor, overrides, episodes, length, score):
    metrics = cli.evaluate(f"run_dir=first {overrides}")
    assert metrics["eval_episodes"] == episodes
    assert (metrics["eval_length_mean"], metrics["eval_return_mean"]) == (length, score)


def test_a_protocol_applies(cli):
    cli.train("algo=td3 env=pendulum run_dir=first")
    metrics = cli.evaluate("run_dir=first protocol=long_evaluation eval_max_steps=null")
    assert metrics["eval_length_mean"] == 2000


@pytest.mark.slow
def test_best_is_the_best_evaluation_and_any_checkpoint_may_be_named_as_a_file(cli, workdir):
    # Updates this large make the policy wander, so that some run's best is not its last.
    line = "algo=td3 env=pendulum algo.learning_starts=0 algo.learning_rate=0.1 eval_interval=5"
    runs = (cli.train(f"{line} seed={seed}") for seed in range(10))
    run = next(r for r in runs if max(s := r.values("eval_return_mean")) > s[-1])
    scores = run.values("eval_return_mean")
    shutil.copy(run.path / "checkpoints" / "best.pt", workdir / "champion.pt")
    expected = {
        f"run_dir={run.path.relative_to(workdir)}": scores[-1],
        f"run_dir={run.path.relative_to(workdir)} checkpoint=best": max(scores),
        f"run_dir={run.path.relative_to(workdir)} checkpoint=checkpoints/best.pt": max(scores),
        "checkpoint=champion.pt": max(scores),
    }
    seed = f"seed={run.config['seed']}"
    assert {line: cli.evaluate(line, seed)["eval_return_mean"] for line in expected} == expected


def test_the_best_policy_meets_fresh_episodes(cli):
    run = cli.train("algo=td3 env=pendulum eval_interval=10 run_dir=run")
    chosen_by = max(run.values("eval_return_mean"))
    fresh, repeated = (cli(f"eval run_dir=run checkpoint=best {seed}") for seed in ("", "seed=0"))
    assert "fresh episodes" in fresh.stderr
    assert "repeats the episodes" in repeated.stderr
    assert repeated.result["metrics"]["eval_return_mean"] == chosen_by
    assert fresh.result["metrics"]["eval_return_mean"] != chosen_by
    assert cli.evaluate("run_dir=run checkpoint=best") == fresh.result["metrics"]


def test_it_changes_no_byte(cli, corridor, workdir):
    def contents():
        return {
            path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes())
            for path in workdir.rglob("*")
        }

    before = contents()
    cli.evaluate("run_dir=first")
    cli.evaluate("run_dir=first checkpoint=best eval_episodes=2 env.evaluation.size=20")
    assert contents() == before


def test_a_sweep_evaluates_each_scenario(cli, corridor):
    results = cli("eval -m run_dir=first env.evaluation.size=2,4").results
    assert [result["metrics"]["eval_length_mean"] for result in results] == [2, 4]


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("", "run_dir="),
        ("run_dir=nowhere", "nowhere"),
        ("run_dir=first/checkpoints", "not a run's folder"),
        ("run_dir=first checkpoint=bets", "best"),
        ("checkpoint=first/config.yaml", "config.yaml"),
        ("run_dir=first algo.gamma=0.5", "algo.gamma"),
        ("run_dir=first env.training.size=2", "env.training.size"),
        ("run_dir=first eval_episode=2", "eval_episodes"),
        ("run_dir=first env.evaluation.sensors=5", "observation space"),
        ("run_dir=first env.evaluation=3", "env.evaluation"),
        ("run_dir=first env.evaluation.sise=5", "env.evaluation.size"),
    ],
)
def test_what_cannot_be_evaluated_is_refused(cli, corridor, line, named):
    assert named in cli.refusal(f"mode=eval {line}")


def test_a_checkpoint_that_is_cut_short_foreign_or_newer_is_refused(cli, corridor, workdir):
    whole = (corridor.path / "checkpoints" / "last.pt").read_bytes()
    (workdir / "cut.pt").write_bytes(whole[: len(whole) // 2])
    torch.save({"weight": torch.zeros(1)}, "foreign.pt")
    torch.save(corridor.checkpoint() | {"format_version": 999}, "newer.pt")
    for name, cause in {"cut": "damaged", "foreign": "another program", "newer": "Upgrade"}.items():
        message = cli.refusal(f"eval checkpoint={name}.pt")
        assert f"{name}.pt" in message
        assert cause in message
