"""Recordings, read without any of rl_runner's code and compared with what the env gave."""

import csv
import gc
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import yaml
from matplotlib.figure import Figure

from rl_runner import TrainConfig, load
from rl_runner.analysis.recordings import figure, recorder
from rl_runner.core.randomness import stream_seed
from rl_runner.envs.checks import copies
from rl_runner.envs.making.factory import recipe_for
from rl_runner.envs.making.scenario import scenario_for
from rl_runner.errors import InputError
from rl_runner.evaluation.controllers import RandomActor
from rl_runner.evaluation.evaluator import Evaluator
from rl_runner.system import credentials
from tests.analysis import recorded_envs
from tests.analysis.recorded_envs import TEXTS, Diary
from tests.quick import named

pytestmark = pytest.mark.usefixtures("workdir")
ENVS = recorded_envs.__name__


@pytest.fixture
def undrawn(monkeypatch):
    monkeypatch.setattr(figure, "draw_episodes", lambda *_: b"")


@pytest.fixture
def drawn(monkeypatch):
    """The figures, as they are saved."""
    figures, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda f, *a, **k: (figures.append(f), save(f, *a, **k)))
    return figures


def record(name, env=(), warn=pytest.fail, **fields):
    """Random play into out/steps.csv."""
    own = {"num_envs": 3, "eval_episodes": 7, "threads": 1, "env_kwargs": dict(env)}
    env_id = name if ":" in name else f"{ENVS}:{name}"
    config = TrainConfig(algo="ppo", env_id=env_id, **own | fields)
    recipe = recipe_for(scenario_for(config, "evaluation"))
    with recipe.opened() as made:
        layout, actions = recipe.layouts_of(made)
    evaluator = Evaluator(RandomActor(layout, actions, config.seed), layout, config, recipe)
    with recorder.recording("out/steps.csv", config, actions, warn) as witness:
        return evaluator.evaluate(witness=witness)


def table(path="out/steps.csv"):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file, strict=True))


def about(path="out/steps.csv"):
    return yaml.safe_load(Path(path).with_suffix(".about.yaml").read_bytes())


def episodes(path="out/steps.csv"):
    found = defaultdict(list)
    for row in table(path):
        found[int(row["episode"])].append(row)
    return found


def mean_return(path="out/steps.csv"):
    returns = [np.cumsum([float(r["reward"]) for r in e[:-1]])[-1] for e in episodes(path).values()]
    return np.mean(returns)


def leaves(value):
    if isinstance(value, dict | tuple):
        parts = value.values() if isinstance(value, dict) else value
        return [leaf for part in parts for leaf in leaves(part)]
    return [np.asarray(value).tolist()]


@pytest.mark.usefixtures("undrawn")
@pytest.mark.parametrize("name", ["Sampled", "Nested", "Seeing"])
def test_the_transitions_read_back_as_the_env_gave_them(name):
    wrappers = {"wrappers": {"custom": [{"class": f"{ENVS}:Diary"}]}}
    metrics = record(name, wrappers, eval_episodes=12, eval_max_steps=6)
    described, found, ends = about(), episodes(), set()
    arrays = described["arrays_file"] and dict(np.load(Path("out", described["arrays_file"])))

    def read(kind, row):
        return [
            np.reshape([float(row[c]) for c in part["columns"]], part["shape"]).tolist()
            if "columns" in part
            else arrays[f"{part['arrays']}-episode{row['episode']}"][int(row["step"])].tolist()
            for part in described[kind]
        ]

    assert [int(row["episode"]) for row in table()] == sorted(int(r["episode"]) for r in table())
    assert list(found) == list(range(described["episodes"])) == list(range(12))
    for number, rows in found.items():
        first, *steps = Diary.episodes[stream_seed(TrainConfig.seed, "evaluation", number)]
        assert [int(row["step"]) for row in rows] == list(range(len(steps) + 1))
        assert read("observation", rows[0]) == leaves(first)
        is_cut = not any(steps[-1][3:])
        for row, following, step in zip(rows, rows[1:], steps, strict=False):
            action, observation, reward, terminated, truncated = step
            assert read("action", row) == leaves(action)
            assert read("observation", following) == leaves(observation)
            assert (float(row["reward"]), int(row["terminated"])) == (reward, terminated)
            assert int(row["truncated"]) == (truncated or (is_cut and following is rows[-1]))
        filled = {name for name, cell in rows[-1].items() if cell} - {"episode", "step"}
        assert filled == {name for name in rows[-1] if name.startswith("observation")}
        assert (number in described["cut_episodes"]) == is_cut
        ends.add(tuple(steps[-1][3:]))
    assert len(ends) == 3
    assert mean_return() == metrics["eval_return_mean"]
    assert described["steps"] == pytest.approx(12 * metrics["eval_length_mean"])
    assert not any("/" in name for name in arrays or ())


@pytest.mark.usefixtures("undrawn")
def test_columns_are_named_after_the_parts_of_the_spaces():
    record("Nested", eval_episodes=1)
    first = table()[0]
    assert list(first) == [
        *("episode", "step", "observation.=$x^$", "observation.a.b"),
        *(f"observation.a.b.0[{row}][{column}]" for row in (0, 1) for column in (0, 1)),
        *("observation.a.b.1[0]", "observation.a.b.1[1]"),
        *("action.gear", "action.pedal[0]", "action.pedal[1]", "reward", "terminated", "truncated"),
    ]
    assert first["action.gear"] in ("5", "6", "7")
    assert first["observation.=$x^$"].isdigit()


def test_any_info_is_kept_or_named_and_text_stays_text(drawn):
    warnings = []
    record("Chatty", warn=warnings.append, eval_episodes=2)
    rows = episodes()[1]
    texts = [f"'{text}" for text in TEXTS[:2]] + TEXTS[2:-1] + [r"a\x00b", ""]
    assert [row["info.text"] for row in rows] == texts
    assert {name: cell for name, cell in rows[-2].items() if name.startswith("info")} == {
        "info.$la,te\n^$[0]": "0.5",
        "info.deep.list[0]": "0.1",
        "info.deep.list[1]": "1",
        "info.deep.list[0] (2)": "7",
        "info.gear": "Gear.LOW",
        "info.huge": "1e+308",
        "info.nan": "nan",
        "info.text": r"a\x00b",
    }
    assert rows[0]["info.gear"] == ""
    assert about()["text_columns"] == ["info.gear", "info.text"]
    assert list(about()["left_out"]) == ["info.map", "info.thing"]
    assert warnings[0] == "steps.csv leaves out info.map, since it has over 1,000 numbers."
    panels = {axes.get_title("left"): axes for axes in drawn[0].axes}
    assert {"observation[1]", "action[0]", "reward", "info.$la,te ^$[0]"} < panels.keys()
    assert "$x^$" in [label.get_text() for label in panels["info.text"].get_yticklabels()]
    assert Path("out/steps.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.usefixtures("undrawn")
def test_a_secret_in_an_info_is_hidden(monkeypatch):
    monkeypatch.setattr(credentials, "_met", {"hunter2-hunter2": "env.password"})
    monkeypatch.setattr(recorded_envs.Sampled, "info", lambda _: {"url": "me:hunter2-hunter2@db"})
    record("Sampled", eval_episodes=1)
    assert table()[0]["info.url"] == f"me:{credentials.HIDDEN}@db"


@pytest.mark.usefixtures("undrawn")
def test_episodes_that_were_played_again_are_recorded_once(monkeypatch):
    monkeypatch.setattr(copies, "_GLANCE", copies._GLANCE._replace(steps=5))
    record("tests.envs.sharing_envs:LateTreasure", num_envs=2, eval_episodes=4)
    assert (len(table()), mean_return()) == (4 * 21, 21)


@pytest.mark.usefixtures("undrawn")
@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
@pytest.mark.parametrize("while_writing", [False, True])
def test_one_that_fails_leaves_the_folder_as_it_was(error, while_writing, monkeypatch):
    def fail(*_):
        raise error

    record("Seeing", eval_episodes=1)
    before = {path.name: path.read_bytes() for path in Path("out").iterdir()}
    if while_writing:
        monkeypatch.setattr(figure, "draw_episodes", fail)
    else:
        monkeypatch.setattr(recorded_envs.Failing, "error", error)
    with pytest.raises(error):
        record("Failing")
    assert {path.name: path.read_bytes() for path in Path("out").iterdir()} == before
    assert len(before) == 4


@pytest.mark.slow
def test_the_figure_of_a_long_episode_keeps_a_spike(drawn):
    record("Long", eval_episodes=1, eval_max_steps=4000)
    (line,) = drawn[0].axes[-1].lines
    assert len(line.get_xdata()) < 2000
    assert line.get_xdata()[np.nanargmax(line.get_ydata())] == pytest.approx(2500, abs=5)


@pytest.mark.slow
def test_the_figure_shows_the_best_the_median_and_the_worst_episode_with_their_frames(drawn):
    record("Seeing")
    rewards = [[float(row["reward"]) for row in rows[:-1]] for rows in episodes().values()]
    ranked = sorted(range(7), key=lambda number: -sum(rewards[number]))[::3]
    for number, line in zip(ranked, drawn[0].axes[-1].lines, strict=True):
        assert line.get_ydata()[: len(rewards[number])].tolist() == rewards[number]
    frames = np.load("out/steps.arrays.npz")[f"observation..._camera-episode{ranked[0]}"]
    np.testing.assert_allclose(drawn[0].axes[0].images[0].get_array(), frames[0] / 255)
    assert "Recorded, and not drawn: observation.scan." in [t.get_text() for t in drawn[0].texts]


@pytest.mark.usefixtures("undrawn")
@pytest.mark.parametrize(
    "line",
    named(
        [
            f"algo=random env.id={ENVS}:Masked",
            f"algo=sac env.id=Pendulum-v1 'env.wrappers.custom=[{{class: {ENVS}:Tripled}}]'",
            "algo=ppo env.id=CartPole-v1 vectorized=true num_envs=2",
            "algo=ppo env.id=rl_runner.envs.classic_tensors:Pendulum num_envs=2 compile=true",
            "algo=ppo env.id=tests.envs.batched_envs:DictLadders num_envs=2",
        ],
        quick=[f"algo=random env.id={ENVS}:Masked"],
    ),
)
def test_the_command_records_the_evaluation_that_it_would_have_made(cli, line):
    run = cli.train(f"{line} run_dir=run eval_episodes=3")
    result = cli("eval run_dir=run record=true").result
    path = Path(result["recording"])
    assert path.parent == run.path / "recordings"
    assert mean_return(path) == result["metrics"]["eval_return_mean"]
    assert mean_return(path) == run.values("eval_return_mean")[-1]
    assert "recording" not in cli("eval run_dir=run record=false").result
    if "Masked" in line:
        mask = about(path)["action_mask"]["columns"]
        for row in table(path):
            assert [int(row[name]) for name in mask] == [
                n == int(row["step"]) % 3 for n in range(3)
            ]
            assert row["action"] in ("", str(int(row["step"]) % 3))


def test_what_cannot_be_recorded_is_refused(cli):
    assert "record is not read by mode=train" in cli.refusal("record=true")
    assert "record must be true or false" in cli.refusal("eval run_dir=run record=steps.csv")


@pytest.mark.slow
@pytest.mark.usefixtures("undrawn")
def test_an_agent_records_in_python(cli):
    cli.train("algo=ppo env.id=CartPole-v1 run_dir=run")
    agent = load("run")
    metrics = agent.evaluate(3, env=lambda: gym.make("CartPole-v1"), record="out/steps.csv")
    assert (len(episodes()), mean_return()) == (3, metrics["eval_return_mean"])
    for wrong in (True, "out", "steps.png"):
        with pytest.raises(InputError, match="record must name a CSV file"):
            agent.evaluate(record=wrong)


@pytest.mark.slow
@pytest.mark.usefixtures("undrawn")
def test_each_scenario_gets_a_recording(cli):
    cli.train("algo=sac env.id=Pendulum-v1 run_dir=run scenarios.moon.g=1.6 scenarios.mars.g=3")
    results = cli("-m eval run_dir=run record=true env.g=5,15").results
    for result, gravity in zip(results, (5, 15), strict=True):
        path, metrics = Path(result["recording"]), result["metrics"]
        assert mean_return(path) == metrics["eval_return_mean"]
        assert about(path)["config"]["env"]["g"] == gravity
        assert about(path)["scenarios"] == {n: f"{path.stem}-{n}.csv" for n in ("moon", "mars")}
        for name, file in about(path)["scenarios"].items():
            assert mean_return(path.with_name(file)) == metrics[f"eval_return_mean/{name}"]


@pytest.mark.slow
def test_a_sweeps_evaluation_records_also_what_it_had_kept(cli):
    assert cli.small("-m algo=sac,random env.id=Pendulum-v1 run_dir=sweep").status == 0
    kept = cli("-m eval run_dir=sweep env.g=5,15").results
    results = cli("-m eval run_dir=sweep env.g=5,15 record=true").results
    for result in results:
        path = Path(result.pop("recording"))
        assert path.parent == Path(result["run_dir"], "recordings")
        assert mean_return(path) == result["metrics"]["eval_return_mean"]
    assert len(results) == 4
    assert sorted(map(repr, results)) == sorted(map(repr, kept))


@pytest.mark.slow
@pytest.mark.usefixtures("undrawn")
def test_it_records_the_episodes_that_it_films(cli):
    imageio_ffmpeg = pytest.importorskip("imageio_ffmpeg")
    pytest.importorskip("pygame")
    cli.train("algo=random env.id=tests.deploy.test_video:Filmed run_dir=run eval_episodes=3")
    path = Path(cli("eval run_dir=run record=true video=true").result["recording"])
    videos = [f"run/videos/{path.stem}-episode{number}.mp4" for number in range(3)]
    frames = [imageio_ffmpeg.count_frames_and_secs(video)[0] for video in videos]
    assert frames == [len(rows) for rows in episodes(path).values()]


def print_peaks(side, steps):
    """Not by ru_maxrss, which begins at the peak of the parent process."""
    for count in (steps // 20, steps):
        gc.collect()
        record("Long", {"side": side}, num_envs=8, eval_episodes=8, eval_max_steps=count // 8)
        print(int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak from /proc")
@pytest.mark.parametrize(("side", "steps"), [(0, 1_000_000), (84, 40_000)])
def test_memory_stays_flat_with_envs_side_by_side(side, steps):
    """The images come to 280 MB, and a million rows would break the limit at 32 bytes each."""
    code = f"import sys; sys.path.insert(0, {str(Path(__file__).parents[2])!r}); "
    code += f"from {__name__} import print_peaks; print_peaks({side}, {steps})"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    short, long = map(float, done.stdout.split())
    print(f"peaks of {short:.0f} and {long:.0f} MB")
    assert long - short < 30
    with open("out/steps.csv") as file:
        assert sum(1 for _ in file) == 1 + steps + 8
