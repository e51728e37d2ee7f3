"""No old result passes for a new one. An episode is one step, so the return is the reward."""

import importlib
import json
import os
import re
import shutil
import sys
import textwrap
import types
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import pytest

from rl_runner import A2C, InputError, TrainConfig, train
from rl_runner.storage.sources.source_record import differing_sources, edits_within
from rl_runner.storage.sources.user_code import is_users
from tests.conftest import RunFiles
from tests.experiment.interruptions import files_of, train_until
from tests.quick import named

ENV = """
import gymnasium as gym
import numpy as np

class Pay(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), float(self.pay()), True, False, {}

    def pay(self):
        PAY
"""


def env_that(pay, before="", after=""):
    return f"{before}\n{ENV.replace('PAY', pay)}\n{textwrap.dedent(after)}\n"


def config_for(env_id="<env>", **others):
    small = {"total_timesteps": 8, "eval_interval": 0, "eval_episodes": 1, "compile": False}
    own = {"hidden_sizes": [2], "num_steps": 4}
    return TrainConfig(
        algo="a2c", env_id=env_id, algo_kwargs=own, **small | {"run_dir": "run"} | others
    )


def score(config, *callbacks, **envs):
    return train(config, callbacks, **envs).metrics["eval_return_mean"]


@pytest.fixture
def restart(workdir, monkeypatch):
    """Forgets the modules and ids of the current folder, as a new process would not have them."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(workdir)
    registered = set(gym.registry)

    def forget():
        for name, module in list(sys.modules.items()):
            if str(vars(module).get("__file__") if module else "").startswith(str(workdir)):
                del sys.modules[name]
        for name in gym.registry.keys() - registered:
            del gym.registry[name]
        importlib.invalidate_caches()

    yield forget
    forget()


def with_reward(pay, before="", **files):
    return {"envs.py": env_that(pay, before)} | {n.replace("_", "."): t for n, t in files.items()}


REGISTER = "import gymnasium as gym\ngym.register('Pay-v0', entry_point='impl:Pay')"
WRAPPER = """
import gymnasium as gym
class Scale(gym.RewardWrapper):
    def reward(self, reward):
        return reward * 111
"""
PROJECTS = {
    "an entry point": ("impl.py", {"envs.py": REGISTER, "impl.py": env_that("return 111")}),
    "a lazy import": ("late.py", with_reward("from late import R; return R", late_py="R = 111")),
    "a computed import": (
        "late.py",
        with_reward("return __import__('LATE'.lower()).R", late_py="R = 111"),
    ),
    "a data file": (
        "pay.txt",
        with_reward(
            "return Path('pay.txt').read_text()", "from pathlib import Path", pay_txt="111"
        ),
    ),
    "a file read at import": (
        "pay.txt",
        with_reward("return R", "import numpy\nR = float(numpy.loadtxt('pay.txt'))", pay_txt="111"),
    ),
    "a wrapper": ("wrap.py", with_reward("return 1", wrap_py=WRAPPER)),
    "a package's relative import": (
        "kit/pay.py",
        with_reward("return kit.R", "import kit")
        | {"kit/__init__.py": "from .pay import R", "kit/pay.py": "R = 111"},
    ),
}


def project(name, write):
    edited, files = PROJECTS[name]
    for path, text in files.items():
        write(path, text)
    wrappers = {"wrappers": {"custom": [{"class": "wrap:Scale"}]}} if "wrap.py" in files else {}
    config = config_for("envs:Pay-v0" if "impl.py" in files else "envs:Pay", env_kwargs=wrappers)
    return config, edited, lambda: write(edited, files[edited].replace("111", "2222"))


@pytest.mark.parametrize(
    "name",
    named(PROJECTS, quick=["an entry point", "a data file"]),
)
def test_an_edit_refuses_a_finished_run_and_makes_a_resume_inexact(name, write, restart):
    config, edited, edit = project(name, write)
    assert score(config) == 111
    stopped = train_until(replace(config, run_dir="stopped"), 4)  # with all imported already
    assert not edited.endswith(".py") or "111" in Path("stopped/code", edited).read_text()
    restart()
    assert score(config) == 111
    edit(), restart()
    before = files_of(RunFiles("run"))
    with pytest.raises(InputError, match=f"finished run, and {edited} has changed.*\n.*run_dir"):
        train(config)
    assert files_of(RunFiles("run")) == before
    with pytest.warns(UserWarning, match=f"not exact: .*{edited} has been edited"):
        assert score(replace(config, run_dir="stopped")) == 2222
    assert (stopped.record["exact"], edits_within(stopped.record)) == (False, [edited])
    assert differing_sources([stopped.record, RunFiles("run").record]) == [edited]


def test_what_changes_no_result_raises_no_alarm(cli, write, restart, workdir, monkeypatch):
    pay = "open('log.txt', 'a').write('x'); return Path('pay.txt').read_text()"
    head = "import os, time\nfrom pathlib import Path\nSTART, PID = time.time(), os.getpid()"
    text = env_that(pay, head, "if __name__ == '__main__':\n    print(1)")
    write("old/envs.py", text), write("old/pay.txt", "5"), write("old/log.txt", "")
    monkeypatch.chdir("old")
    config = config_for("envs:Pay")
    assert score(config) == 5
    stopped = train_until(replace(config, run_dir="stopped"), 4)
    monkeypatch.chdir(shutil.move(workdir / "old", workdir / "new"))
    write("new/envs.py", '"""Pays."""\n# A comment.\n' + text.replace("print(1)", "print(2)"))
    restart()
    assert "finished already" in cli("resume run_dir=run").stderr
    assert "not exact" not in cli("resume run_dir=stopped").stderr
    assert edits_within(RunFiles(stopped.path.name).record) == []
    write("new/pay.txt", "6")
    assert "pay.txt has changed" in cli.refusal("resume run_dir=run")
    assert cli.evaluate("run_dir=run")["eval_return_mean"] == 6


def test_a_file_counts_for_the_next_run_of_a_process_only_if_that_may_hold_it(write, restart):
    head = "import functools, pathlib\nread = lambda name: pathlib.Path(name).read_text()\n"
    head += "@functools.cache\ndef kept(name): return pathlib.Path(name).read_text()"
    pay = "return int(kept('base')) + int(read(f'bonus{self.n}'))"
    write("envs.py", env_that(pay, head, "Pay.__init__ = lambda self, n: setattr(self, 'n', n)"))
    write("base", "10"), write("bonus1", "1"), write("bonus2", "2")
    configs = [config_for("envs:Pay", env_kwargs={"n": n}, run_dir=f"run{n}") for n in (1, 2)]
    assert [score(config) for config in configs] == [11, 12]
    write("bonus1", "33")
    assert score(configs[1]) == 12
    write("base", "200")
    with pytest.raises(InputError, match="and base has changed"):
        train(configs[1])


def test_a_new_level_a_variable_and_a_file_for_a_simulator_count(write, restart, monkeypatch):
    pay = "return len(os.listdir('levels')) + int(os.environ.get('BONUS', 0))"
    head = "import os\nMODEL, KEY = 'robot.xml', os.getenv('API_KEY')"
    write("envs.py", env_that(pay, head)), write("levels/1", "")
    write("robot.xml", '<include file="leg.xml"/>'), write("leg.xml", "short")
    monkeypatch.setenv("BONUS", "7654321")
    config = config_for("envs:Pay")
    assert score(config) == 7654322
    assert "7654321" not in json.dumps(RunFiles("run").record["sources"])
    monkeypatch.setenv("API_KEY", "another")
    assert score(config) == 7654322
    write("levels/2", ""), write("leg.xml", "long"), monkeypatch.setenv("BONUS", "1")
    with pytest.raises(InputError, match=r"leg\.xml, levels, the environment variable BONUS have"):
        train(config)


@pytest.mark.slow
def test_a_file_that_only_a_worker_reads_counts(write, restart):
    pay = f"return 1 if os.getpid() == {os.getpid()} else open('late' + str(1)).read()"
    write("envs.py", env_that(pay, "import os")), write("late1", "5")
    train(config := config_for("envs:Pay", env_workers=1))
    assert set(RunFiles("run").values("episode_return")) == {5}
    write("late1", "60")
    with pytest.raises(InputError, match="late1 has changed"):
        train(config)


def test_an_installed_envs_version_and_data_count(write, restart, workdir, monkeypatch):
    def install(version):
        write("site-packages/gym_pay.dist-info/METADATA", f"Name: gym_pay\nVersion: {version}\n")

    pay = env_that("return Path('pay').read_text()", "from pathlib import Path")
    write("site-packages/gym_pay.py", pay), write("pay", "1"), install("1.0")
    monkeypatch.syspath_prepend(workdir / "site-packages")
    assert score(config_for("gym_pay:Pay")) == 1
    assert not Path("run/code").exists()
    install("1.1"), write("pay", "22")
    with pytest.raises(InputError, match=" pay, the package gym_pay have changed"):
        train(config_for("gym_pay:Pay"))


def test_a_run_does_not_outlive_the_weights_that_it_started_from(write, restart):
    write("envs.py", env_that("return 1"))
    train(parent := config_for("envs:Pay", run_dir="parent"))
    train(child := config_for("envs:Pay", init_from="parent"))
    A2C(parent).learn(total_timesteps=12)
    with pytest.raises(InputError, match=r"parent/checkpoints/last\.pt has changed"):
        train(child)


@pytest.fixture
def cell(restart, monkeypatch):
    """Runs text as a notebook does: in a `__main__` that has no file. Gives its `result`."""
    monkeypatch.setitem(sys.modules, "__main__", main := types.ModuleType("__main__"))
    vars(main).update(score=score, config=config_for(), config_for=config_for)

    def run(text):
        exec(compile(textwrap.dedent(text), "<cell>", "exec"), vars(main))
        return vars(main).get("result")

    return run


INIT = "Pay.__init__ = lambda self, amount=1: setattr(self, 'amount', amount)\n"
BY_AMOUNT = env_that("return self.amount") + INIT
GIVEN = "result = score(config, env=Pay)"
CALLBACK = """
from rl_runner import Callback
class Raise(Callback):
    def __init__(self, to):
        self.to, self.rows = to, []
    def on_log(self, progress, row):
        self.rows.append(row)
result = score(config, Raise(111), env=Pay)
"""
NOTEBOOKS = {
    "Pay.pay": env_that("return 111") + GIVEN,
    "REWARD": env_that("return REWARD", "REWARD = 111") + GIVEN,
    "bonus": env_that("return bonus()", "def bonus(): return 111") + GIVEN,
    "PRICES": env_that("return PRICES[0]", "import numpy\nPRICES = numpy.full(9999, 111)") + GIVEN,
    "args.amount": env_that(
        "return args.amount",
        "import argparse, random\nargs = argparse.Namespace(amount=111, steps=random.random())",
    )
    + GIVEN,
    "env": BY_AMOUNT + "import functools\nresult = score(config, env=functools.partial(Pay, 111))",
    "env.env.amount": BY_AMOUNT
    + "result = score(config, env=gym.wrappers.RecordEpisodeStatistics(Pay(111)))",
    "env's amount": BY_AMOUNT
    + "def maker(amount): return lambda: Pay(amount)\nresult = score(config, env=maker(111))",
    "the registration of Pay-v0": BY_AMOUNT
    + "gym.registry.pop('Pay-v0', None)\ngym.register('Pay-v0', Pay, kwargs={'amount': 111})\n"
    + "result = score(config_for('Pay-v0'))",
    "the callback Raise.to": env_that("return 110 + one", "one = 1") + CALLBACK,
    "env.own['pay']": env_that("self.own['steps'] += 1; return self.own['pay']")
    + "env = Pay(); env.own = {'steps': 0, 'pay': 111}\nresult = score(config, env=env)",
    "env.level": env_that("self.level += 1; return 110 + one", "one = 1")
    + "Pay.__init__ = lambda self, level: setattr(self, 'level', level)\n"
    + "result = score(config, env=Pay(111))",
}


@pytest.mark.parametrize(
    "name", named(NOTEBOOKS, quick=["Pay.pay", "args.amount", "the callback Raise.to", "env.level"])
)
def test_a_cell_may_be_run_again_until_it_is_edited(name, cell):
    text = NOTEBOOKS[name]
    assert cell(text) == 111
    assert cell(f"# moved down\n\n{text}\nplotted = True") == 111
    with pytest.raises(InputError, match=f" {re.escape(name)} ha(s|ve) changed since"):
        cell(text.replace("111", "222"))
    assert "111" not in {
        d for kind in RunFiles("run").record["sources"].values() for d in kind.values()
    }


def test_an_env_object_that_has_been_used_is_the_same_env_until_it_is_changed(cell):
    pay = "self.played.append(self.np_random.random()); return self.amount"
    cell(env_that(pay) + "env = Pay(); env.amount, env.played = 3, []\nfrom rl_runner import A2C")
    learn = "result = agent.learn().metrics['eval_return_mean']"
    assert cell(f"agent = A2C(config, env=env)\n{learn}") == 3
    assert cell(f"agent.evaluate(); env.reset(); env.step(0)\n{learn}") == 3
    with pytest.raises(InputError, match="the callback Mine has changed"):
        cell("from rl_runner import Callback\nclass Mine(Callback): pass\nagent.learn([Mine()])")
    with pytest.raises(InputError, match=r"env\.amount has changed"):
        cell(f"env.amount = 4\n{learn}")


def test_the_time_and_the_division_into_cells_are_no_change_and_a_keyword_is(cell):
    pay = "return 1 if time.time() < BEGAN else dict(low=2).get('low', 3)"
    cell(env_that(pay, "import time\nBEGAN = time.time()"))
    assert cell(GIVEN) == 2
    cell("BEGAN = time.time()"), cell(env_that(pay))
    assert cell(GIVEN) == 2
    with pytest.raises(InputError, match=r"Pay\.pay has changed"):
        cell(env_that(pay.replace("low=", "high=")) + GIVEN)


def test_a_new_key_is_no_change(cell):
    text = env_that("return len(API_KEY)", "API_KEY = 'first-key'") + GIVEN
    assert cell(text) == cell(text.replace("first", "other")) == 9


def test_a_module_that_was_edited_and_not_reloaded_is_refused_in_a_notebook(cell, write):
    write("envs.py", env_that("return R", "R = 1"))
    assert cell("import envs, importlib\nresult = score(config_for('envs:Pay'))") == 1
    with pytest.raises(InputError, match="envs:R has changed"):
        cell("envs.R = 5\nscore(config_for('envs:Pay'))")
    write("envs.py", env_that("return R", "R = 2 * 10"))
    again = "result = score(config_for('envs:Pay', run_dir='second'))"
    with pytest.raises(InputError, match=r"envs\.py has been edited since .* importlib.reload"):
        cell(again)
    assert not Path("second").exists()
    assert cell(f"importlib.reload(envs)\n{again}") == 20


def test_a_program_goes_on_with_the_code_it_imported_and_the_record_says_which(
    write, restart, monkeypatch
):
    write("script.py", "")
    monkeypatch.setattr(sys.modules["__main__"], "__file__", "script.py", raising=False)
    write("envs.py", env_that("return 1"))
    train(config_for("envs:Pay", run_dir="first"))
    write("envs.py", env_that("return 20"))
    with pytest.warns(UserWarning, match="uses the old code"):
        assert score(config_for("envs:Pay")) == 1
    assert differing_sources(RunFiles(name).record for name in ("first", "run")) == []
    restart()
    with pytest.raises(InputError, match=r"envs\.py has changed"):
        train(config_for("envs:Pay"))


SCRIPT = """
import json, early
early.EDIT()
from rl_runner import TrainConfig, train
config = TrainConfig(algo="a2c", total_timesteps=8, eval_interval=0, run_dir="run", compile=False)
print(json.dumps(train(config, env=Pay).metrics["eval_return_mean"]))
"""


@pytest.mark.slow
def test_a_script_is_judged_by_what_the_run_uses(write, process):
    def run(pay, last_line=""):
        write("train.py", env_that(f"return early.R * {pay}") + SCRIPT + last_line)
        return process(sys.executable, "train.py", PYTHONDONTWRITEBYTECODE="")

    write("early.py", "R = len(open('r.txt').read())\ndef EDIT(): pass"), write("r.txt", "xx")
    write("plots.py", "")
    assert run(3).result == 6
    assert "class Pay" in Path("run/code/__main__.py").read_text()
    assert run(3, "import plots").result == 6
    assert "Pay.pay has changed" in run(4).stderr
    write("r.txt", "xxx")
    assert "r.txt has changed" in run(3).stderr
    shutil.rmtree("run")
    write("early.py", "R = 1 * 1\ndef EDIT(): open('early.py', 'w').write('R = 9; EDIT = int')")
    outcome = run(3)
    assert (outcome.result, "uses the old code" in outcome.stderr) == (3, True)
    assert "early.py has changed" in run(3).stderr


def test_a_variable_that_points_at_other_data_counts(write, restart, monkeypatch):
    write("envs.py", env_that("return float(open(os.environ['DATA_PATH']).read())", "import os"))
    write("monday", "1"), write("tuesday", "2")
    monkeypatch.setenv("DATA_PATH", "monday")
    config = config_for("envs:Pay")
    assert score(config) == 1
    monkeypatch.setenv("DATA_PATH", "tuesday")
    with pytest.raises(InputError, match="DATA_PATH"):
        train(config)


def test_a_package_that_pip_put_on_the_path_is_not_the_users(write, workdir, monkeypatch):
    write("extra/sim-1.0.dist-info/RECORD", "sim/__init__.py,,\n")
    monkeypatch.syspath_prepend(workdir / "extra")
    assert not is_users(workdir / "extra/sim/__init__.py")
    assert is_users(workdir / "extra/mine.py")
