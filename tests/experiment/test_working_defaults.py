"""Which runs take the working defaults. Their values are tuned elsewhere, so none is named here."""

import re
import shutil
from dataclasses import asdict, dataclass, replace

import pytest

from rl_runner import DQN, InputError, TrainConfig, algorithms, load, load_config, train
from rl_runner.algorithms.defaults import Task
from rl_runner.experiment.checks.glancing import Glances
from rl_runner.experiment.planning import make_plan, with_defaults
from rl_runner.registry import list_algorithm_specs
from rl_runner.spaces import ActionLayout, ObservationLayout
from tests.conftest import RunFiles
from tests.experiment.glanced_envs import Shift
from tests.experiment.interruptions import ROOT
from tests.promises.make_fixtures import JOB, STUDY, SWEEP

SHIFT = "tests.experiment.glanced_envs:Shift"
RELEASED = ROOT / "tests" / "resume" / "format_2"
DQNSettings = algorithms.DQN.settings_class


@pytest.fixture
def telling(monkeypatch):
    """Working defaults for DQN, from which the task can be read."""

    def defaults_for(cls, task, chosen):
        return {
            "gamma": 1 - 1 / task.episode_length,
            "learning_starts": task.total_timesteps // 2,
            "train_frequency": task.num_envs,
            "batch_size": len(chosen) + 1,
            "tau": 0.25,
            "her_goals": 9,  # which is idle
        }

    monkeypatch.setattr(DQNSettings, "defaults_for", classmethod(defaults_for))


def told(config):
    return [config.algo_kwargs[key] for key in ("gamma", "learning_starts", "train_frequency")]


@pytest.fixture
def no_glance(monkeypatch):
    monkeypatch.delattr(Glances, "at")


@pytest.mark.parametrize("spec", list_algorithm_specs(), ids=lambda spec: spec.name)
def test_unset_keys_take_them_and_under_paper_the_classs_own(spec):
    kind = "discrete" if "discrete" in spec.action_kinds else "bounded"
    config = TrainConfig(
        algo=spec.name,
        env_id=SHIFT,
        env_kwargs={"actions": kind},
        algo_kwargs={"hidden_sizes": [5]},
    )
    env, chosen = Shift(kind), {"hidden_sizes": (5,)}
    layouts = ObservationLayout(env.observation_space), ActionLayout(env.action_space)
    values = spec.settings.defaults_for(Task(*layouts, 80, 100_000, 1), chosen) | chosen
    idle = spec.settings(**values).idle_settings(*layouts)
    working = spec.settings(**{key: value for key, value in values.items() if key not in idle})
    assert with_defaults(config).algo_kwargs == working.to_mapping()
    paper = with_defaults(replace(config, preset="paper")).algo_kwargs
    assert paper == spec.settings(**chosen).to_mapping() != working.to_mapping()


@pytest.mark.usefixtures("no_glance")
@pytest.mark.parametrize(
    "line",
    [
        "algo=dqn env.id=Any-v0 preset=paper",
        "--config file.yaml preset=paper",
        "--config-dir mine algo=dqn env.id=Any-v0 preset=empty",
    ],
)
def test_under_any_preset_the_base_is_the_paper(cli, write, line):
    write("file.yaml", "algo: dqn\nenv_id: Any-v0")
    write("mine/preset/empty.yaml", "# @package _global_\n")
    assert cli.resolve(line)["algo"] == {"name": "dqn", **DQNSettings().to_mapping()}


def test_python_knows_only_the_preset_paper():
    with pytest.raises(InputError, match="load_config"):
        TrainConfig(algo="dqn", preset="dqn_cartpole")


@pytest.mark.usefixtures("telling")
def test_a_loaded_config_is_complete_and_follows_what_is_replaced():
    config = load_config("algo=dqn", f"env.id={SHIFT}", "total_timesteps=100", "compile=false")
    assert told(config) == [1 - 1 / 80, 50, 1]
    assert config.algo_kwargs["her_goals"] == DQNSettings.her_goals
    changed = replace(config, total_timesteps=60, num_envs=2, env_id="CartPole-v1")
    assert told(DQN(changed).config) == [1 - 1 / 500, 30, 2]
    touched = replace(changed, algo_kwargs=config.algo_kwargs | {"learning_starts": 7})
    assert told(DQN(touched).config) == [1 - 1 / 80, 7, 1]  # an edited dict is all the user's
    repeated = replace(changed, algo_kwargs={"learning_starts": 50})
    assert told(DQN(repeated).config) == [1 - 1 / 500, 50, 2]
    given = DQN(config, env=Shift(lengths=[10])).config
    assert told(given) == [0.9, 50, 1]
    assert told(with_defaults(replace(given, total_timesteps=900))) == told(given)


def test_a_loaded_config_may_get_its_env_later():
    for words in ([], ["algo=ppo"]):
        early, known = (load_config(*words, f"env.id={name}") for name in ("Later-v0", SHIFT))
        assert with_defaults(replace(early, env_id=SHIFT)) == with_defaults(known)


@pytest.mark.usefixtures("telling")
def test_help_and_cfg_show_what_the_run_would_use(cli):
    line = f"algo=dqn env.id={SHIFT} total_timesteps=100"
    assert cli.resolve(line)["algo"]["learning_starts"] == 50
    assert "algo.learning_starts=50 " in (shown := cli(f"{line} --help").stdout)
    assert "the paper's values" not in shown
    assert "the paper's values" in cli("algo=dqn --help").stdout
    assert re.search(r"settings of (\w+):.*auto chose \1", cli("env=taxi --help").stdout, re.S)


@pytest.mark.usefixtures("telling")
def test_a_subclass_takes_them_but_for_its_own_fields(register):
    @dataclass(frozen=True, kw_only=True)
    class Own(DQNSettings):
        learning_starts: int = DQNSettings.learning_starts
        novel: int = 3

    register(type("Mine", (algorithms.DQN,), {"settings_class": Own}))
    config = with_defaults(TrainConfig(algo="mine", env_id=SHIFT, num_envs=2))
    assert told(config) == [1 - 1 / 80, DQNSettings.learning_starts, 2]
    assert config.algo_kwargs["batch_size"] == 3  # both of its fields counted as chosen


@pytest.mark.usefixtures("telling")
def test_what_is_left_to_an_update_is_not_worked_out(register):
    register(type("Mine", (algorithms.DQN,), {"left_to_the_update": ("tau",)}))
    plan = make_plan(TrainConfig(algo="mine", env_id=SHIFT, compile=False), runs_here=False)
    assert plan.settings.tau == DQNSettings.tau != 0.25


@pytest.mark.usefixtures("no_glance")
@pytest.mark.parametrize("file", ["sac/config.yaml", "study/best.yaml"])
def test_a_stored_config_stays_as_it_is_and_needs_no_env(cli, file):
    algo = cli.resolve(f"--config {RELEASED / file}")["algo"]
    assert (algo["robust_scaling"], algo["normalize_rewards"]) == (False, False)


@pytest.mark.usefixtures("idle_driver")
@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("sweep", f"{JOB} seed=1 run_dir=sweep/dqn-walk-seed1"),
        ("sweep", SWEEP),
        ("sweep", f"-m {JOB} run_dir=sweep seed=3"),
        ("study", STUDY),
    ],
    ids=["a run", "a sweep", "a job that has not begun", "a study"],
)
def test_a_command_that_meets_its_results_of_the_last_release_is_told_the_way(cli, name, line):
    shutil.copytree(RELEASED / name, name)
    message = cli.refusal(line.replace("preset=paper", ""))
    assert "preset=paper" in message
    assert "mode=resume" in message


def test_that_advice_is_not_for_the_users_own_changes(cli):
    line = f"algo=dqn env.id={SHIFT} algo.hidden_sizes=[4] run_dir=run"
    cli.train(line)
    assert "preset=paper" not in cli.refusal(
        f"{line} total_timesteps=40 algo.double=true algo.tau=0.3"
    )


@pytest.mark.parametrize("parent", ["sac", "rainbow", "lstm", "dqn/checkpoints/last.pt"])
def test_a_parent_of_the_last_release_starts_a_child_with_no_further_keys(workdir, parent):
    before = load(RELEASED / parent).config
    env = {"env_id": before.env_id, "env_kwargs": before.env_kwargs}
    plan = make_plan(TrainConfig(**env, init_from=RELEASED / parent, compile=False))
    plan.build_algorithm()
    kept = ("gamma", "hidden_sizes", "normalize_rewards", *plan.settings.meaning_of_weights)
    assert plan.config.algo == before.algo
    assert [plan.config.algo_kwargs[k] for k in kept] == [before.algo_kwargs[k] for k in kept]


def test_a_child_is_found_again_once_its_parent_is_gone(workdir):
    shutil.copytree(RELEASED / "dqn", "parent")
    config = TrainConfig(
        env_id="tests.resume.envs:Walk",
        init_from="parent",
        total_timesteps=4,
        eval_interval=0,
        run_dir="child",
    )
    result = train(config)
    shutil.rmtree("parent")
    assert train(config) == result
    assert RunFiles("child").config["algo"]["name"] == "dqn"


def defaults_with(algo, env_id="Pendulum-v1", num_envs=1, **chosen):
    config = TrainConfig(algo=algo, env_id=env_id, num_envs=num_envs, algo_kwargs=chosen)
    return with_defaults(config).algo_kwargs


@pytest.mark.parametrize(
    ("algo", "env_id", "chosen"),
    [
        ("sac", "Pendulum-v1", {"alpha": 0.2}),
        ("xqc", "Pendulum-v1", {"v_max": 1600}),
        ("rainbow", "CartPole-v1", {"v_max": 100}),
    ],
)
def test_a_number_in_the_unit_of_the_rewards_leaves_them_as_they_are(algo, env_id, chosen):
    assert defaults_with(algo, env_id)["normalize_rewards"]
    assert not defaults_with(algo, env_id, **chosen)["normalize_rewards"]
    assert defaults_with(algo, env_id, normalize_rewards=True, **chosen)["normalize_rewards"]


@pytest.mark.parametrize("chosen", [{"normalize_rewards": False}, {"alpha": 0.2}])
def test_xqc_needs_a_bound_for_rewards_in_the_envs_unit(chosen):
    with pytest.raises(InputError, match=r"(?s)needs algo.v_max.*auto chose xqc.*algo=NAME"):
        defaults_with("auto", **chosen)


def test_defaults_give_way_to_what_they_would_not_fit():
    assert defaults_with("ppo", minibatch_size=4096)["num_steps"] >= 4096
    assert 192 % defaults_with("ppo", recurrent="gru", num_steps=192)["minibatch_size"] == 0
    assert defaults_with("dqn", "CartPole-v1", 32, buffer_capacity=70)["n_step"] <= 2
    assert defaults_with("xqc", hidden_sizes=[8])["critic_hidden_sizes"] is None


def test_a_copy_of_an_older_config_is_the_same_experiment(cli, write):
    stored = ROOT / "tests/resume/format_2/sac/config.yaml"
    write("copy.yaml", stored.read_text())
    assert cli.resolve("--config copy.yaml") == cli.resolve(f"--config {stored}")


def test_the_papers_preset_is_part_of_a_config():
    config = TrainConfig(algo="sac", env_id="Pendulum-v1", preset="paper")
    assert (
        with_defaults(config).algo_kwargs != with_defaults(replace(config, preset=None)).algo_kwargs
    )
    assert with_defaults(TrainConfig(**asdict(config))) == with_defaults(config)
