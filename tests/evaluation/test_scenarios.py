"""`scenarios`: more evaluation envs, whose metrics end in their names."""

import pytest

from rl_runner import TrainConfig, train
from rl_runner.errors import InputError
from rl_runner.evaluation.scores import describe_evaluation, merit
from rl_runner.experiment.planning import make_plan
from tests.envs.varied_envs import Windy
from tests.experiment.interruptions import outcome_of, train_through, train_until, walk_config

pytestmark = pytest.mark.usefixtures("workdir")

ENVS = "tests.envs.varied_envs"
WINDY = f"algo=a2c env.id={ENVS}:Windy"
TWO = {"calm": {"wind": 0.5}, "gale": {"wind": 3.0}}


def config_of(run_dir, **fields):
    fields = {"env_id": f"{ENVS}:Windy", "env_kwargs": {}, "scenarios": TWO} | fields
    return walk_config("dqn", run_dir, **fields)


def own_metrics(metrics, ending=""):
    ours = [name for name in metrics if name.startswith("eval_")]
    return {
        name.removesuffix(ending): metrics[name]
        for name in ours
        if (name.endswith(ending) if ending else "/" not in name)
    }


def test_a_scenario_is_the_evaluation_env_with_its_keys_changed(cli):
    run = cli.train(
        f"{WINDY} env.evaluation.stiffness=4 scenarios.gale.wind=3 log_info=[place] eval_episodes=3"
    )
    metrics = run.record["metrics"]
    assert metrics["eval_return_mean/gale"] == pytest.approx(3 * metrics["eval_return_mean"])
    later = cli.evaluate(f"run_dir={run.path} env.wind=3 scenarios.gale=null scenarios.was.wind=1")
    assert own_metrics(later) == own_metrics(metrics, "/gale")
    assert own_metrics(later, "/was") == own_metrics(metrics)
    assert not own_metrics(later, "/gale")
    assert "scenarios.gale?" in cli.refusal(f"eval run_dir={run.path} scenarios.gael=null")
    assert "(gale: " in (run.path / "run.log").read_text()


@pytest.mark.slow
def test_scenarios_change_no_other_number_and_resume_exactly():
    plain = train_through(config_of("plain", scenarios={}))
    straight = train_through(config_of("straight"))
    assert straight.weights() == plain.weights()
    assert list(map(own_metrics, straight.rows())) == list(map(own_metrics, plain.rows()))
    train_until(config_of("run", env_workers=1), 68)
    run = train_through(config_of("run", env_workers=1))
    assert outcome_of(run)["rows"] == outcome_of(straight)["rows"]
    assert len(run.values("eval_return_mean/calm")) == 4


@pytest.mark.slow
def test_tensor_envs_play_scenarios_natively_beside_plain_ones(cli):
    line = "algo=a2c env.id=rl_runner.envs.classic_tensors:Pendulum num_envs=2 eval_episodes=2"
    line += " scenarios.moon.g=1.6 scenarios.plain.id=Pendulum-v1 compile=true eval_interval=10"
    run = cli.train(line)
    metrics = run.record["metrics"]
    later = cli.evaluate(f"run_dir={run.path} env.g=1.6 scenarios=null")
    assert later == own_metrics(metrics, "/moon") != own_metrics(metrics)
    later = cli.evaluate(f"run_dir={run.path} env.id=Pendulum-v1 scenarios=null")
    assert later == own_metrics(metrics, "/plain")


@pytest.mark.slow
def test_a_vector_env_plays_scenarios(cli):
    line = "algo=a2c env=cartpole vectorized=true num_envs=2 scenarios.short.max_episode_steps=3"
    metrics = cli.train(line).record["metrics"]
    assert metrics["eval_length_mean/short"] == 3 < metrics["eval_length_mean"]


@pytest.mark.slow
def test_a_scenario_may_choose_the_best_policy_and_stop_the_run(cli):
    goal = "stop_at.eval_return_mean/gale=9"  # which the main env's episodes are too short for
    run = cli.train(f"{WINDY} scenarios.gale.wind=3 eval_interval=10 {goal}")
    assert run.record["metrics"]["global_step"] == 10
    config = config_of("best", best_by="-eval_return_mean/gale")
    rows = [{"eval_return_mean": n, "eval_return_mean/gale": n} for n in (1, 2)]
    assert merit(rows[0], config, {}) > merit(rows[1], config, {})


@pytest.mark.slow
def test_a_secret_in_a_scenario_is_not_stored_and_is_asked_for(cli):
    secret = "scenarios.far.api_key=q8Zr41xLmN0p"
    run = cli.train(f"{WINDY} {secret}")
    files = [path for path in run.path.rglob("*") if path.is_file()]
    assert not [path for path in files if b"q8Zr41xLmN0p" in path.read_bytes()]
    assert "give scenarios.far.api_key again" in cli.refusal(f"eval run_dir={run.path}")
    assert "eval_return_mean/far" in cli.evaluate(f"run_dir={run.path} {secret}")


@pytest.mark.slow
def test_the_code_and_files_that_only_a_scenario_names_are_sources(cli, module, write):
    module("far", f"from {ENVS} import Windy\n\nclass Far(Windy):\n    pass\n")
    write("winds.h5", "1")
    line = f"{WINDY} scenarios.far.id=far:Far scenarios.far.table=winds.h5 run_dir=run"
    sources = cli.train(line).record["sources"]
    assert ("far.py" in sources["code"], "winds.h5" in sources["files"]) == (True, True)
    write("winds.h5", "2")
    assert "winds.h5" in cli.small(line).stderr


@pytest.mark.slow
def test_a_function_that_is_passed_in_python_takes_a_scenarios_keys():
    metrics = train(config_of("run"), env=lambda wind=1.0: Windy(wind)).metrics
    assert metrics["eval_return_mean/calm"] == metrics["eval_return_mean"] / 2
    with pytest.raises(InputError, match=r"scenarios\.calm\.wind cannot change an env that is"):
        train(config_of("other", num_envs=1, eval_interval=0), env=Windy())


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        *(
            ({"scenarios": {name: {"g": 1}}}, "cannot name a scenario")
            for name in ("a/b", "..", "a.b", "a b", "=x", "", "x" * 41, "moon\n", "é", 1)
        ),
        ({"scenarios": {"g": 1.6}}, r"scenarios\.g must hold the env's keys"),
        ({"scenarios": {"moon": {}}}, r"scenarios\.moon must hold the env's keys"),
        ({"scenarios": TWO | {"Calm": {"wind": 1}}}, "differ only in case"),
        ({"scenarios": TWO, "best_by": "eval_return_mean/gael"}, r"eval_return_mean/gale\?"),
        ({"scenarios": TWO, "best_by": "eval_retrn_mean/gale"}, r"eval_return_mean/gale\?"),
        ({"stop_at": {"eval_return_mean/moon": 1}}, "stop_at: there is no scenario moon"),
    ],
)
def test_a_bad_name_is_refused(fields, words):
    with pytest.raises(InputError, match=words):
        TrainConfig(**fields)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"gg": 1}, r"^scenarios\.x\.gg is not an argument .* scenarios\.x\.g\?"),
        ({"g": "much"}, r"^scenarios\.x: with these keys, the env raised TypeError"),
        ({"id": "Pendulum-v9"}, r"^scenarios\.x\.id: there is no env"),
        ({"id": "CartPole-v1"}, r"^scenarios\.x: .*observation space"),
        ({"max_episode_steps": 0}, r"^scenarios\.x\.max_episode_steps must be"),
        ({"wrappers": {"costum": []}}, r"^scenarios\.x\.wrappers\.costum is not a setting"),
        ({"wrapers": {"custom": []}}, r"Did you mean scenarios\.x\.wrappers\?"),
        ({"env": {"g": 1}}, r"^scenarios\.x\.env is nested too deep"),
    ],
)
def test_a_fault_is_named_by_the_key_as_it_was_written(keys, words):
    config = TrainConfig(algo="a2c", env_id="Pendulum-v1", preset="paper", scenarios={"x": keys})
    with pytest.raises(InputError, match=words):
        make_plan(config)


@pytest.mark.slow
def test_a_scenario_that_would_change_the_training_env_is_refused():
    with pytest.raises(InputError, match=r"scenarios\.calm: .*evaluation changes training"):
        make_plan(config_of("run", env_id=f"{ENVS}:Shared", num_envs=1))


def test_the_line_of_an_evaluation_has_each_scenario():
    main = {"eval_return_mean": -150.0, "eval_return_std": 20.0, "eval_episodes": 2}
    moon = main | {"eval_return_mean": -380.0, "eval_success_rate": 0.5}
    row = main | {f"{k}/moon": v for k, v in moon.items()} | {f"{k}/b": v for k, v in main.items()}
    assert describe_evaluation(row) == (
        "evaluation return -150.0 ± 20.0 over 2 episodes "
        "(moon: -380.0 ± 20.0, success 50%; b: -150.0 ± 20.0)"
    )
