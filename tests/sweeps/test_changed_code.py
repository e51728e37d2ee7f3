"""Sweeps, their evaluations and studies, after an edit, on a full disk, and when trials fail."""

import errno
import os
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from rl_runner import train
from rl_runner.storage.manifest import Manifest
from rl_runner.sweeps import evaluations
from rl_runner.sweeps.channel import Channel
from rl_runner.sweeps.evaluations import KEPT, EvaluationJob
from tests.analysis.synthetic import read_table
from tests.experiment.interruptions import train_until
from tests.experiment.test_stale_results import REGISTER, config_for, env_that, restart

__all__ = ["restart"]

ARGUMENT = "Pay.__init__ = lambda self, x=1: setattr(self, 'x', x)"
RUN = (
    "algo=a2c env.id=envs:Pay-v0 algo.hidden_sizes=[2] algo.num_steps=4 total_timesteps=8 "
    "eval_episodes=1 compile=false hydra.launcher.n_jobs=1 run_dir=s"
)
STUDY = f"tune {RUN} algo.gamma=0.9,0.99 seed=1"


@pytest.fixture
def pays(write, restart):
    def rewrite(pay, before=""):
        write("envs.py", REGISTER), write("impl.py", env_that(pay, before, ARGUMENT))
        restart()

    rewrite("return self.x")
    return rewrite


def evaluated(*xs):
    """In this process: each result, and whether it is one from before."""
    (channel := Channel(Path("kept").absolute(), "t")).folder.mkdir(exist_ok=True)
    EvaluationJob(Path("run"), {str(x): {"env": {"x": x}} for x in xs}).run(channel)
    states = [channel.read(str(x)) for x in xs]
    return [(s.metrics.get("eval_return_mean", s.reason), s.reason == KEPT) for s in states]


def test_an_evaluation_is_kept_only_while_its_code_and_data_last(pays, write, monkeypatch):
    train(config_for("envs:Pay-v0"))
    assert evaluated(1, 2) == [(1, False), (2, False)]
    assert evaluated(1, 3) == [(1, True), (3, False)]
    pays("return self.x * int(Path('scale').read_text())", "from pathlib import Path")
    write("scale", "100")
    assert evaluated(1, 2, 3) == [(100, False), (200, False), (300, False)]
    write("scale", "7")
    assert evaluated(2) + evaluated(2) == [(14, False), (14, True)]

    def fail(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(evaluations, "write_text", fail)
    assert evaluated(5)[0][0].startswith("the disk is full")


@pytest.mark.usefixtures("idle_driver")
def test_a_half_finished_sweep_is_refused_and_its_stopped_job_goes_on_alone(cli, pays):
    configs = {
        f"a-seed{n}": config_for("envs:Pay-v0", seed=n, run_dir=f"s/a-seed{n}") for n in (1, 2)
    }
    train(configs["a-seed1"]), train_until(configs["a-seed2"], 4)
    Manifest({n: {"config": c.to_keys(), "preset": None} for n, c in configs.items()}).write(
        Path("s")
    )
    pays("return 50 + self.x")
    message = cli.refusal("resume run_dir=s")
    assert "impl.py has changed since a-seed1, a-seed2 in" in message
    assert "delete those jobs' folders" in message
    assert "impl.py has changed" in cli.refusal(f"-m {RUN} seed=7,8")
    outcome = cli("resume run_dir=s/a-seed2")
    assert outcome.result["metrics"]["eval_return_mean"] == 51
    assert "since a-seed1 in" in cli.refusal("resume run_dir=s")


@pytest.mark.slow
def test_a_sweep_is_evaluated_afresh_and_trained_afresh_after_an_edit(cli, pays, workdir):
    assert cli(f"-m {RUN} seed=1").status == 0
    assert cli("-m eval run_dir=s env.x=1,2").status == 0
    pays("return 100 * self.x")
    assert cli("-m eval run_dir=s env.x=1,2,3").status == 0
    rows = read_table(workdir / "s", "evaluations")
    assert [float(row["eval_return_mean"]) for row in rows] == [100, 200, 300]
    pays("raise ValueError")
    assert cli("-m eval run_dir=s env.x=1,2,3").status == 1
    assert not list(Path("s/report").glob("evaluations.*"))
    pays("return 100 * self.x")
    assert "impl.py has changed" in cli.refusal(f"-m {RUN} seed=1")
    shutil.rmtree(next(Path("s").glob("*-seed1")))
    assert cli("resume run_dir=s").result["metrics"]["eval_return_mean"] == 100


@pytest.mark.slow
def test_a_sweep_whose_jobs_failed_goes_on_once_the_env_is_mended(cli, pays):
    pays("self.n = getattr(self, 'n', 0) + 1; return 1 / (self.n != 7)")
    assert cli(f"-m {RUN} seed=1 checkpoint_interval=4").status == 1
    pays("return 2")
    assert cli("resume run_dir=s").result["metrics"]["eval_return_mean"] == 2


EDITS_ITSELF = "Path('s').exists() and any(Path('s').rglob('run.json')) and EDIT(); return 1"
EDIT = "from pathlib import Path\nEDIT = lambda: open('envs.py', 'a').write('\\nEDITED = 1')"


@pytest.mark.slow
@pytest.mark.parametrize("line", [f"-m {RUN} seed=1,2", f"{STUDY} tune.trials=2"])
def test_an_edit_while_jobs_wait_keeps_them_from_starting(cli, pays, line):
    pays(EDITS_ITSELF, EDIT)
    outcome = cli(line)
    assert outcome.status != 0
    assert "envs.py has been edited since the command began" in outcome.stderr
    assert len(list(Path("s").rglob("last.pt"))) == 1
    assert not Path("s/best.yaml").exists()


@pytest.mark.slow
def test_a_study_gets_no_more_trials_after_an_edit(cli, pays):
    assert cli(f"{STUDY} tune.trials=1 tune.test_seeds=[9]").status == 0
    pays("return 50 + self.x")
    for line in ("resume run_dir=s tune.trials=2", f"{STUDY} tune.trials=2", "resume run_dir=s"):
        assert "impl.py has changed since trials/0/seed1" in cli.refusal(line)
    assert cli("report run_dir=s").status == 0
    pays("return self.x")
    assert cli("resume run_dir=s tune.trials=2 tune.test_seeds=[]").status == 0


@pytest.mark.slow
def test_a_study_in_which_most_trials_fail_says_why_and_fails(cli, pays):
    one_lives = "len(list(Path('s').glob('trials/*'))) < 2"
    pays(f"assert {one_lives}, 'no licence'; return 1", "from pathlib import Path")
    outcome = cli(f"{STUDY} tune.trials=8 tune.test_seeds=[]")
    assert outcome.status == 1
    *_, count, cause, _, command = outcome.stderr.splitlines()
    assert (count, "7 x" in cause, "no licence" in cause) == ("7 of 8 trials failed:", True, True)
    assert "resume" in command


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it needs /dev/full")
@pytest.mark.parametrize("file", [".study.json.partial", ".trials.csv.partial", ".partial-trial0"])
def test_a_full_disk_in_a_study_is_named_without_a_traceback(cli, pays, file):
    if file.startswith(".partial"):  # which a launch clears first, so the env puts it there
        pays(f"os.path.exists('s/trials') and FILL('s/{file}'); return 1", FILL)
    else:
        Path("s").mkdir(), Path("s", file).symlink_to("/dev/full")
    outcome = cli(f"{STUDY} tune.trials=1 tune.test_seeds=[]")
    assert (outcome.status, "Traceback" in outcome.stderr) == (1, False)
    assert "the disk is full" in outcome.stderr.splitlines()[-1]
    assert cli(f"{STUDY} tune.trials=1 tune.test_seeds=[]").status == 0


@pytest.mark.slow
def test_a_study_spends_no_trials_on_a_full_disk(cli, pays):
    fail = "raise OSError(errno.ENOSPC, 'No space left on device')"
    pays(f"if Path('full').exists() and Path('s/trials').exists(): {fail}\n        return 1", FULL)
    Path("full").touch()
    outcome = cli(f"{STUDY} tune.trials=3 tune.test_seeds=[]")
    assert (outcome.status, "the disk is full" in outcome.stderr.splitlines()[-1]) == (1, True)
    assert os.listdir("s/trials") == ["0"]
    Path("full").unlink()
    assert cli("resume run_dir=s").status == 0


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it needs ulimit")
def test_no_room_even_for_a_temporary_file_is_named_too(process, pays):
    outcome = process(
        "sh", "-c", f"ulimit -f 0; exec python -m rl_runner {shlex.join(STUDY.split())}"
    )
    assert (outcome.status, "Traceback" in outcome.stderr) == (1, False)
    assert "the disk is full" in outcome.stderr


FULL = "import errno\nfrom pathlib import Path"
FILL = "import os\nFILL = lambda path: os.path.lexists(path) or os.symlink('/dev/full', path)"
