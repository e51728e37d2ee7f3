"""A setting does what it says, wherever it was written."""

from dataclasses import replace

import pytest

from rl_runner import DQN, InputError, load_config
from rl_runner.config.keys import merge
from rl_runner.envs.making.scenario import scenario_for

TABLE = "{id: Any-v0, table: {1: 0.5, 2: 0.25}, sizes: [3, 4]}"
OWN = """
    from dataclasses import dataclass
    from rl_runner.algorithms import DQN, Rainbow

    def with_default(base, name, value):
        own = {"__annotations__": {name: type(value)}, name: value}
        settings = dataclass(frozen=True, kw_only=True)(type("Own", (base.settings_class,), own))
        return type("Own", (base,), {"settings_class": settings})

    Masked = with_default(DQN, "action_mask", True)
    Hindsight = with_default(DQN, "her", "future")
    OneStep = with_default(Rainbow, "n_step", 1)
"""


@pytest.fixture(params=["--config mine.yaml", "--config-dir mine algo=dqn env=table"])
def with_a_table(request, write):
    write("mine.yaml", f"algo: {{name: dqn}}\nenv: {TABLE}")
    write("mine/env/table.yaml", TABLE)
    return request.param.split()


def test_a_dotted_key_reaches_a_number_and_an_item_of_a_list(with_a_table):
    words = ["env.table.1=9", "env.table.3=7", "env.sizes.1=5", "env.evaluation.table.2=8"]
    config = load_config(*with_a_table, *words)
    training, evaluation = (scenario_for(config, p).kwargs for p in ("training", "evaluation"))
    assert training == {"table": {1: 9, 2: 0.25, 3: 7}, "sizes": [3, 5]}
    assert evaluation["table"] == {1: 9, 2: 8, 3: 7}


def test_text_keys_stay_text_and_a_list_gains_no_item():
    assert merge({"1": 0, "a": 0}, {"1": 1, "2": 2}) == {"1": 1, "a": 0, "2": 2}
    assert merge({True: 0, "a": 0}, {"true": 1}) == {True: 1, "a": 0}
    with pytest.raises(InputError, match="sizes is a list of 2"):
        merge({"sizes": [3, 4]}, {"sizes": {"2": 5}})


def test_init_from_means_the_same_in_python(cli):
    line = "algo=dqn env=cartpole algo.hidden_sizes=[4] compile=false"
    parent = str(cli.train(line).path)
    typed = cli.resolve(f"{line} init_from={parent}")["algo"]["epsilon_start"]
    config = load_config(*line.split())
    assert DQN(replace(config, init_from=parent)).config.algo_kwargs["epsilon_start"] == typed < 1
    afresh = replace(load_config(*line.split(), f"init_from={parent}"), init_from=None)
    chosen = replace(
        config, init_from=parent, algo_kwargs=config.algo_kwargs | {"epsilon_start": 1}
    )
    assert [DQN(each).config.algo_kwargs["epsilon_start"] for each in (afresh, chosen)] == [1, 1]


def test_a_config_remembers_its_preset_and_what_the_user_did_not_choose():
    origin = replace(load_config("algo=dqn", "env=cartpole", "algo.gamma=0.5"), seed=1).origin
    assert origin.preset == "dqn_cartpole"
    assert "learning_rate" in origin.inherited
    assert "gamma" not in origin.inherited


@pytest.mark.parametrize(
    ("line", "key", "value"),
    [
        ("algo=own:Masked env.id=Taxi-v4", "action_mask", True),
        ("algo=own:Hindsight env=bit_flipping preset=none", "her", "future"),
    ],
)
def test_a_run_follows_the_defaults_of_its_own_class(cli, module, line, key, value):
    module("own", OWN)
    run = cli.train(f"{line} algo.hidden_sizes=[4] algo.learning_starts=20 algo.batch_size=4")
    assert run.config["algo"][key] == value
    assert run.record["metrics"]["total_gradient_steps"] > 0


@pytest.mark.parametrize("algo", ["algo=own:OneStep", "algo=rainbow algo.name=own:OneStep"])
def test_a_classs_own_default_outranks_the_preset_that_it_inherits(cli, module, algo):
    module("own", OWN)
    base = cli.resolve("algo=rainbow env=mountain_car")["algo"]
    own = cli.resolve(f"{algo} env=mountain_car")["algo"]
    assert base["n_step"] > 1
    assert own == base | {"name": "own:OneStep", "n_step": 1}
    assert cli.resolve(f"{algo} env=mountain_car algo.n_step=2")["algo"]["n_step"] == 2


def test_the_users_wrappers_and_the_presets_both_apply():
    own, sticky = "gymnasium.wrappers:ClipAction", "gymnasium.wrappers:StickyAction"
    config = load_config(
        "algo=sac", "env=mountain_car_continuous", f"env.wrappers.custom=[{{class: '{own}'}}]"
    )
    found = [
        [wrapper["class"] for wrapper in scenario_for(config, phase).wrappers["custom"]]
        for phase in ("training", "evaluation")
    ]
    assert found == [[own, sticky], [own]]


def test_a_key_that_both_phases_hide_is_refused(cli):
    message = cli.refusal("algo=ppo env=pong env.wrappers.atari.clip_reward=false")
    assert "env.training.wrappers.atari.clip_reward" in message


def test_a_run_without_an_update_says_that_nothing_was_learned(cli):
    line = "algo=dqn env=cartpole preset=none algo.hidden_sizes=[4] algo.learning_starts="
    assert "nothing was learned" in cli.small(f"{line}5000").stderr
    assert "nothing was learned" not in cli.small(f"{line}20").stderr
