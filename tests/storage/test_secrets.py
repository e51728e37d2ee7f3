"""No secret reaches a run's files. The ones here are made up."""

import ast
import os
from dataclasses import replace
from pathlib import Path

import pytest

from rl_runner import A2C, InputError, TrainConfig, load, load_config
from rl_runner.storage.sources.code_copies import source_without_secrets
from rl_runner.system import credentials
from rl_runner.system.credentials import command_without_secrets

KEY, NEW_KEY, TOKEN = "open sesame", "close sesame", "t0ken-of-the-module"
SERVICE = f"""
    import os
    from rl_runner import Callback
    from tests.resume.envs import Walk

    TOKEN = {TOKEN!r}

    class Service(Walk):
        def __init__(self, api_key, fails=False, level=None):
            super().__init__()
            self.api_key, self.fails, self.steps, self.token = api_key, fails, 0, TOKEN

        def step(self, action):
            assert (self.api_key, self.token) == (os.environ["MINE"], TOKEN)
            self.steps += 1
            if self.fails and self.steps > 5:
                raise ConnectionError(f"{{self.api_key}} and {{TOKEN}} were refused")
            return super().step(action)

        def state_dict(self):
            return {{n: vars(self)[n] for n in ("place", "left", "steps", "api_key", "token")}}

        def load_state_dict(self, state):
            vars(self).update(state)

    class Notify(Callback):
        def __init__(self, password):
            assert password == os.environ["MINE"]
"""
AGAIN = "env.api_key=${oc.env:MINE}"
LINE = (
    f"algo=a2c env.id=service:Service {AGAIN} algo.hidden_sizes=[4] total_timesteps=40 "
    "algo.num_steps=5 eval_episodes=1 eval_interval=20 run_dir=run"
)


@pytest.fixture(autouse=True)
def service(module, monkeypatch, pytestconfig):
    module("service", SERVICE)
    monkeypatch.setenv("MINE", KEY)
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath))
    as_a_new_process(monkeypatch)


def as_a_new_process(monkeypatch):
    monkeypatch.setattr(credentials, "_met", {})


def leaks():
    files = [file for file in Path("run").rglob("*") if file.is_file()]
    assert files
    return [
        str(file)
        for file in files
        for secret in (KEY, NEW_KEY, TOKEN)
        if secret.encode() in file.read_bytes() + os.fsencode(file)
    ]


def test_a_run_keeps_none_and_asks_for_it_again(cli, monkeypatch):
    run = cli(LINE).run
    assert (
        run.config["env"]["api_key"] == run.checkpoint()["config"]["env"]["api_key"] == "<secret>"
    )
    assert "TOKEN = '<secret>'" in (run.path / "code" / "service.py").read_text()
    assert leaks() == []
    as_a_new_process(monkeypatch)
    monkeypatch.setenv("MINE", NEW_KEY)
    longer = "resume run_dir=run total_timesteps=80"
    for line in (longer, "eval run_dir=run", "--config run/config.yaml"):
        assert "give env.api_key again" in cli.refusal(line)
    assert cli(longer, AGAIN).run.record["global_step"] == 80
    assert cli.evaluate("run_dir=run", AGAIN)["eval_episodes"] == 1
    assert leaks() == []


def test_a_resume_with_the_same_secret_is_exact(cli, monkeypatch):
    cli(LINE)
    as_a_new_process(monkeypatch)
    assert cli("resume run_dir=run total_timesteps=80", AGAIN).run.record["exact"] is True


def test_one_in_a_list_is_given_again_by_its_place(cli):
    cli(LINE, "callbacks=[{class: 'service:Notify', kwargs: {password: '${oc.env:MINE}'}}]")
    longer = f"resume run_dir=run total_timesteps=80 {AGAIN}"
    assert "give callbacks.0.kwargs.password again" in cli.refusal(longer)
    assert cli(longer, "callbacks.0.kwargs.password=${oc.env:MINE}").status == 0
    assert leaks() == []


def test_an_error_that_names_one_is_logged_without_it(cli):
    assert cli(LINE, "env.fails=true").status == 1
    assert "<secret> and <secret> were refused" in Path("run/run.log").read_text()
    assert leaks() == []


@pytest.mark.parametrize(
    ("settings", "hidden"),
    [
        ({"password": "x", "pin": 1234, "db": {"Password": 123456}}, ["password", "db.Password"]),
        ({"headers": {"X-Api-Key": "abc"}, "token": "hunter2"}, ["headers.X-Api-Key", "token"]),
        ({"url": "https://me:pw@example.invalid", "home": "https://example.invalid/a"}, ["url"]),
        ({"note": "sk-" + "a1" * 12, "query": "/v1?token=abcdefgh"}, ["note", "query"]),
        ({"note": "from the environment", "level": "hard_maze_v2"}, ["note"]),
        ({"secret": "crane", "token": "X", "eos_token": "<|endoftext|>", "max_tokens": 50000}, []),
        ({"model": "hf_gpt2_medium_tuned", "eos_token": "end-of-text", "first_pass": "2-step"}, []),
        ({"db": "host=h password=abcdef", "cache": "redis://:abcdef@h"}, ["db", "cache"]),
        (
            {"plant_key": "1b4e28ba-2fa1-11d2-883f-0016d3cca427", "pwd": "a-1234"},
            ["plant_key", "pwd"],
        ),
        ({"goal_key": "desired_goal", "token_file": "token-2.txt", "pass": True}, []),
    ],
)
def test_what_counts_as_one(monkeypatch, settings, hidden):
    monkeypatch.setenv("PLANT_TOKEN", "from the environment")
    monkeypatch.setenv("LEVEL", "hard_maze_v2")
    config = TrainConfig(algo="a2c", env_kwargs=settings)
    assert config.hidden_keys() == [f"env.{name}" for name in hidden]
    assert repr(config.to_keys()).count("<secret>") == len(hidden)


@pytest.mark.parametrize(
    "source",
    [
        "API_KEY: str = 'abcdef'",
        "self.password = given or 'abcdef'",
        "user, password = 'me', 'abcdef'",
        "connect(host, accessToken='abcdef')",
        "def make(size, password='abcdef'): ...",
        "os.environ['WANDB_API_KEY'] = 'abcdef'",
        "key = os.getenv('API_KEY', 'abcdef')",
        "headers = {'Authorization': 'Basic abcdef'}",
        "password = ('abc'\n    'def')",
        "x = 1  # https://me:abcdef@example.invalid",
        "# api_key = 'abcdef'",
        "API_KEY = b'abcdef'",
        "parser.add_argument('-k', '--api-key', default='abcdef')",
        "é = f'{x} é'; password = 'abcdef'; url = f'{x}/abcdef/{y}'",
    ],
)
def test_a_copy_of_code_loses_only_its_secret(source):
    copy = source_without_secrets(f"{source}\nname = 'stays'\n".encode()).decode()
    assert "abc" not in copy
    assert ast.parse(copy).body[-1].value.value == "stays"


def test_code_without_one_is_copied_byte_for_byte():
    source = b"token = 'X'\r\napi_key = os.environ['API_KEY']  # \xc3\xa9\r\nkey = 'left'\r\n"
    assert source_without_secrets(source) == source


def test_ordinary_code_stays_as_it_is():
    source = b"""n = hf_config.num_layers_v2\nhelp = 'It uses Bearer authentication.'\n"""
    assert source_without_secrets(source) == source
    copy = source_without_secrets(b"import postgres\npostgres.open(password='postgres')\n")
    assert copy == b"import postgres\npostgres.open(password='<secret>')\n"


def test_one_that_the_env_takes_from_a_variable_is_neither_saved_nor_logged(
    cli, module, monkeypatch
):
    own = """
        import os
        from service import Service

        class Own(Service):
            def __init__(self, fails=False):
                super().__init__(os.environ["PLANT_KEY"], fails)
    """
    module("own", own)
    for name in ("MINE", "PLANT_KEY"):
        monkeypatch.setenv(name, "zebra-moon-77")
    line = LINE.replace(f"service:Service {AGAIN}", "own:Own")
    assert cli(line, "run_dir=run/failed", "env.fails=true").status == 1
    assert cli(line, "run_dir=run/saved").status == 0
    assert cli("resume run_dir=run/saved total_timesteps=80").run.record["exact"] is True
    assert not [f for f in Path("run").rglob("*") if f.is_file() and b"zebra" in f.read_bytes()]


def test_the_command_is_recorded_without_them():
    words = ["env.password=pw", "--api-key", "abcdef", AGAIN, "seed=1", "env.api_key=null"]
    hidden = ["env.password=<secret>", "--api-key", "<secret>", *words[3:]]
    assert command_without_secrets(words) == hidden


def test_a_sweep_cannot_vary_one(cli):
    assert "cannot vary" in cli.refusal(f"-m {LINE} env.level.password=a,b")


def test_python_goes_on_with_the_secret_that_it_holds(cli):
    agent = A2C(load_config(*LINE.split()))
    agent.learn()
    assert agent.learn(total_timesteps=80).metrics["global_step"] == 80
    with pytest.raises(InputError, match=r"give env\.api_key again"):
        load("run").evaluate()
    assert A2C(replace(agent.config, run_dir=None)).config.env_kwargs["api_key"] == KEY
    assert "env.api_key" in Path("run/run.log").read_text()
    assert leaks() == []


@pytest.mark.slow
def test_a_sweep_hands_it_to_its_jobs_past_every_file(cli, module):
    spy = """
        import os
        from pathlib import Path
        from rl_runner import Callback

        class Spy(Callback):
            def on_train_start(self, progress):
                print(os.environ["MINE"], flush=True)
                assert "sesame" not in next(Path("run").glob("*/run.log")).read_text()
                os.write(1, os.environ["MINE"].encode())
                orders = list(Path("run").glob(".order-*"))
                assert orders and not any(b"sesame" in file.read_bytes() for file in orders)
    """
    module("spy", spy)
    line = f"-m {LINE} seed=1 hydra.launcher.n_jobs=1"
    assert len(cli(line, "callbacks=[{class: 'spy:Spy'}]").results) == 1
    assert leaks() == []


@pytest.mark.slow
def test_a_sweep_is_resumed_and_evaluated_with_it(cli, process):
    literal = LINE.replace(f"{AGAIN} ", "").split()
    command = ["python", "-m", "rl_runner", "-m", *literal, f"env.api_key='{KEY}'", "seed=1,2"]
    assert len(process(*command, PYTHONPATH=os.environ["PYTHONPATH"]).results) == 2
    assert "give env.api_key again" in cli.refusal("resume run_dir=run seed=3")
    assert len(cli("resume run_dir=run seed=3", AGAIN).results) == 3
    assert cli("eval run_dir=run", AGAIN).status == 0
    assert leaks() == []


@pytest.mark.slow
def test_a_study_runs_and_goes_on_with_it(cli):
    search = "algo.gamma=0.9,0.99 seed=1 tune.test_seeds=[2] hydra.launcher.n_jobs=1"
    assert cli(f"tune {LINE} {search} tune.trials=1").status == 0
    assert "give env.api_key again" in cli.refusal("resume run_dir=run tune.trials=2")
    outcome = cli("resume run_dir=run tune.trials=2", AGAIN)
    assert outcome.status == 0, outcome.stderr
    assert leaks() == []
