"""A notebook in a real kernel, and the parts of its display in this process."""

import base64
import io
import re
import sys
import tempfile
import textwrap
import types
from dataclasses import dataclass, field, replace
from html.parser import HTMLParser
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from matplotlib.image import imread

from rl_runner import A2C, Callback, RunError, TrainConfig, train
from rl_runner.envs.making.given import NONE_GIVEN
from rl_runner.notebook import Panel
from rl_runner.storage.folder import RunFolder
from tests.conftest import RunFiles
from tests.experiment.interruptions import ROOT, outcome_of, signal_at, walk_config
from tests.manual import example

HOSTILE = '<img src=x onerror="alert(1)"> & $x$ </div>'
SETUP = """
import signal, time
from dataclasses import replace
from rl_runner import *
from tests.experiment.interruptions import at_step, walk_config

def waiting_at(step):
    def wait():
        before = len(received := signal.getsignal(signal.SIGINT).__self__.received)
        print("waiting", flush=True)
        while len(received) == before:
            time.sleep(0.01)
    return at_step(step, wait)
"""
MINE = """
from rl_runner import algorithms
class Mine(algorithms.A2C):
    def compute_loss(self, batch):
        terms = super().compute_loss(batch)
        return terms | {"version": terms["loss"].detach() * 0 + 111}
"""


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)

    def all(self, tag):
        return [attributes for name, attributes in self.tags if name == tag]


@dataclass
class Cell:
    messages: list = field(default_factory=list)

    def of(self, *kinds):
        return [message["content"] for message in self.messages if message["msg_type"] in kinds]

    @property
    def drawings(self):
        return self.of("display_data", "update_display_data")

    @property
    def last_text(self):
        return self.drawings[-1]["data"]["text/plain"]

    @property
    def error(self):
        (error,) = self.of("error")
        return error

    @property
    def value(self):
        assert not self.of("error"), "\n".join(self.error["traceback"])
        (result,) = self.of("execute_result")
        return result["data"]


class Kernel:
    def __init__(self, manager, client, folder):
        self.manager, self.client, self.folder = manager, client, folder

    def __call__(self, code):
        """Presses the stop button whenever the cell prints that it is waiting."""
        cell = Cell()

        def take(message):
            cell.messages.append(message)
            if message["msg_type"] == "stream" and "waiting" in message["content"]["text"]:
                self.manager.interrupt_kernel()

        code = textwrap.dedent(code)
        self.client.execute_interactive(code, output_hook=take, timeout=300, stop_on_error=False)
        return cell

    def evaluate(self, code):
        return self(code).value["text/plain"]


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    from jupyter_client import KernelManager

    folder = tmp_path_factory.mktemp("notebook")
    with tempfile.TemporaryDirectory() as short, pytest.MonkeyPatch.context() as patch:
        for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR"):  # so that it is this Python's own kernel
            patch.setenv(name, short)
        patch.setenv("PYTHONPATH", str(ROOT))
        manager = KernelManager(transport="ipc", ip=f"{short}/k", connection_file=f"{short}/k.json")
        manager.start_kernel(cwd=str(folder))
        client = manager.client()
        try:
            client.start_channels()
            client.wait_for_ready(timeout=120)
            run = Kernel(manager, client, folder)
            assert not run(SETUP).of("error")
            yield run
        finally:
            client.stop_channels()
            manager.shutdown_kernel(now=True)


def is_a_picture(data):
    pixels = imread(io.BytesIO(base64.b64decode(data["image/png"])))
    return np.ptp(pixels[..., :3], axis=-1).max() > 0.5  # the curve is all that has a colour


@pytest.mark.slow
class TestInAKernel:
    def test_the_page_runs_with_one_bar_that_is_updated_in_place(self, kernel):
        cell = kernel(example("notebooks", "draws the evaluation curve").replace("20_000", "200"))
        assert is_a_picture(cell.value)
        assert len(cell.of("display_data")) == 1
        assert len({drawing["transient"]["display_id"] for drawing in cell.drawings}) == 1
        assert not cell.of("stream")
        pages = [Page(drawing["data"]["text/html"]) for drawing in cell.drawings]
        assert float(pages[0].all("progress")[0]["value"]) == 0
        assert float(pages[-1].all("progress")[0]["value"]) == 1
        assert len(pages[-1].all("circle")) >= 10
        assert re.search(r"Finished [\d,]+ steps in .*evaluation return", cell.last_text)
        assert "Random play" in cell.last_text
        assert is_a_picture(kernel("result.figure()").value)
        assert kernel.evaluate("import sys; 'matplotlib.pyplot' in sys.modules") == "False"

    def test_the_pages_controller_runs(self, kernel):
        cell = kernel(example("notebooks", "class Lean"))
        assert is_a_picture(cell.value)
        assert "evaluation return" in cell.last_text

    def test_a_failed_run_ends_with_its_findings(self, kernel):
        cell = kernel("""
            config = TrainConfig(algo="a2c", env_id="MountainCar-v0", total_timesteps=400,
                                 eval_interval=0, eval_episodes=3, compile=False)
            train(config).findings[0]
        """)
        finding = eval(cell.value["text/plain"])
        assert finding in Page(cell.drawings[-1]["data"]["text/html"]).texts

    @pytest.mark.parametrize(("algo", "workers"), [("ppo", 0), ("sac", 2)])
    def test_an_interrupt_saves_and_learn_goes_on_exactly(self, kernel, algo, workers, workdir):
        config = f"walk_config({algo!r}, {algo!r}, env_workers={workers})"
        kernel(f"agent = {algo.upper()}({config})")
        cell = kernel("with waiting_at(40): agent.learn()\nwent_on = True")
        (text,) = cell.error["traceback"]
        assert text.startswith("KeyboardInterrupt: To go on, call learn() again")
        assert re.search(r"Stopped at step 40, and saved\.$", cell.last_text)
        assert kernel.evaluate("'went_on' in globals()") == "False"
        run = RunFiles(kernel.folder / algo)
        assert run.record["status"] == "interrupted"
        with RunFolder(run.path).lock():
            pass

        cell = kernel("agent.learn().metrics['global_step']")
        assert (cell.value["text/plain"], cell.of("stream")) == ("96", [])
        assert len(Page(cell.drawings[-1]["data"]["text/html"]).all("circle")) == 4
        straight = train(walk_config(algo, "straight", env_workers=workers))
        assert outcome_of(run) == outcome_of(RunFiles(straight.run_dir))

    def test_the_code_that_an_interrupt_gives_finishes_the_run(self, kernel):
        cell = kernel("""
            from tests.resume.envs import Walk as env
            config = walk_config("a2c", None, env_id="<env>", env_kwargs={})
            with waiting_at(40): train(config, env=env)
        """)
        lines = cell.error["traceback"][0].partition("\n")[2]
        cell = kernel(f"{lines}.metrics['global_step']")
        assert cell.value["text/plain"] == "96"
        assert "from step 40" in cell.last_text

    def test_a_second_interrupt_stops_at_once_and_leaves_the_agent_usable(self, kernel):
        cell = kernel("""
            agent = A2C(walk_config("a2c", "twice", checkpoint_interval=24))
            with waiting_at(40), waiting_at(40): agent.learn()
        """)
        assert len(cell.error["traceback"]) == 1
        assert "The checkpoint of step 24 stays" in cell.last_text
        assert kernel.evaluate("agent.learn().metrics['global_step']") == "96"

    def test_the_kernel_outlives_a_signal_from_outside(self, kernel):
        cell = kernel("""
            agent = A2C(walk_config("a2c", "told"))
            with at_step(40, lambda: signal.raise_signal(signal.SIGTERM)): agent.learn()
        """)
        assert "Stopped at step 40, and saved. To go on" in cell.last_text
        assert kernel.evaluate("agent.learn().metrics['global_step']") == "96"

    def test_a_cells_class_runs_natively_and_an_edit_is_never_missed(self, kernel, cli):
        version = """
            config = TrainConfig(algo=Mine, env_id="CartPole-v1", total_timesteps=80, compile=True,
                                 algo_kwargs={"hidden_sizes": [8]}, eval_interval=0, run_dir=place)
            train(config).metrics["version"]
        """
        kernel(f"{MINE}\nplace = 'first'")
        cell = kernel(version)
        assert (cell.value["text/plain"], cell.of("stream")) == ("111.0", [])
        assert RunFiles(kernel.folder / "first").config["compile"] is True
        kernel(MINE)
        assert "is finished already" in kernel(version).last_text
        kernel(MINE.replace("111", "222"))
        (refusal,) = kernel(version).error["traceback"]
        assert re.match(r"InputError: .* Mine\.compute_loss has changed", refusal)
        kernel("place = 'second'")
        assert kernel.evaluate(version) == "222.0"
        assert "my_code:Mine" in cli.refusal(f"mode=eval run_dir={kernel.folder / 'second'}")

    def test_a_cells_class_can_be_sent_to_joblibs_workers(self, kernel):
        kernel(MINE)
        cell = kernel("""
            from joblib import Parallel, delayed
            config = replace(walk_config("a2c", "sent"), algo=Mine)
            (result,) = Parallel(2)([delayed(train)(config)])
            result.metrics["version"]
        """)
        assert cell.value["text/plain"] == "111.0"

    def test_capture_hides_the_bar(self, kernel):
        cell = kernel("%%capture\ntrain(walk_config('a2c', 'hidden'))")
        assert not cell.of("error", "display_data", "update_display_data", "stream")
        assert RunFiles(kernel.folder / "hidden").record["status"] == "finished"


@pytest.fixture
def drawings(workdir, monkeypatch):
    """What would be sent to a kernel's front end."""
    sent = []

    def display(bundle, **options):
        sent.append(bundle)
        return types.SimpleNamespace(update=display)

    ipython = types.SimpleNamespace(get_ipython=lambda: types.SimpleNamespace(kernel=None))
    monkeypatch.setitem(sys.modules, "IPython", ipython)
    monkeypatch.setitem(sys.modules, "IPython.display", types.SimpleNamespace(display=display))
    return sent


def test_a_users_text_stays_text(drawings):
    class Stop(Callback):
        def on_eval_end(self, progress, result):
            progress.request_stop(HOSTILE)

    config = walk_config("a2c", "<b>run")
    result = train(config, [Stop()])
    Panel(config, NONE_GIVEN, False).finish(replace(result, findings=[HOSTILE]))
    for drawing in drawings[-2:]:
        page = Page(drawing["text/html"])
        assert any(text.endswith(HOSTILE) for text in page.texts)
        assert any("<b>run" in text for text in page.texts)
        assert not page.all("img") + page.all("b")
        assert "tex2jax_ignore" in page.all("div")[0]["class"]


@pytest.mark.slow
def test_the_bar_says_when_its_run_has_failed_or_been_stopped(drawings):
    class Fail(Callback):
        def on_eval_end(self, progress, result):
            raise RunError("no")

    with pytest.raises(RunError):
        train(walk_config("a2c", "failed"), [Fail()])
    assert drawings[-1]["text/plain"].endswith("Failed.")
    with signal_at(40), pytest.raises(SystemExit):
        A2C(walk_config("a2c", "stopped")).learn()
    assert "Stopped at step 40, and saved. To go on" in drawings[-1]["text/plain"]


def test_a_drawing_does_not_grow_with_the_run(drawings):
    panel = Panel(walk_config("a2c", None), NONE_GIVEN, False)
    panel.evaluations = {step: float(step % 7) for step in range(20_000)}
    panel.progress(20_000, 20_000, 1.0)
    assert 100 <= len(Page(drawings[-1]["text/html"]).all("circle")) <= 200


def test_ipython_in_a_terminal_stays_quiet(drawings, monkeypatch):
    monkeypatch.setattr(sys.modules["IPython"], "get_ipython", object)
    train(walk_config("a2c", "run"))
    assert drawings == []


@pytest.mark.parametrize("is_kernel", [pytest.param(True, marks=pytest.mark.slow), False])
def test_findings_are_logged_where_no_notebook_shows_them(is_kernel, workdir, caplog, request):
    if is_kernel:
        request.getfixturevalue("drawings")
    config = TrainConfig(algo="a2c", env_id="MountainCar-v0", total_timesteps=8, run_dir="run")
    config = replace(config, eval_interval=0, eval_episodes=2, eval_max_steps=3, compile=False)
    findings = train(config).findings + train(config).findings  # new, and stored
    assert findings
    logged = [record.getMessage() for record in caplog.records if record.name == "rl_runner"]
    assert logged == ([] if is_kernel else [f"finding: {finding}" for finding in findings])


def test_a_results_figure_has_its_evaluations_and_leaves_matplotlib_alone(workdir):
    result, before = train(walk_config("a2c", "run")), dict.copy(matplotlib.rcParams)
    (line,) = result.figure().axes[0].lines
    rows = RunFiles("run").rows("eval_return_mean")
    assert line.get_xydata().tolist() == [[r["global_step"], r["eval_return_mean"]] for r in rows]
    assert dict.copy(matplotlib.rcParams) == before
    Path("run").rename("elsewhere")
    assert result._repr_png_() is None
