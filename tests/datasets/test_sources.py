"""Each source gives the transitions that the env gave."""

import json
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces

from rl_runner import TrainConfig
from rl_runner.analysis.recordings import figure, recorder
from rl_runner.config.data_settings import DataSettings
from rl_runner.datasets import source
from rl_runner.datasets.reading import read_dataset
from rl_runner.errors import InputError
from rl_runner.evaluation.witnesses import Transition, unrounded
from rl_runner.models.policy import decoder_for
from tests.analysis.recorded_envs import Masked, Nested, Sampled, Seeing
from tests.datasets.logs import layouts_of, said
from tests.quick import named

pytestmark = pytest.mark.usefixtures("workdir")


class MaskInside(Masked):
    observation_space = spaces.Dict(action_mask=spaces.MultiBinary(3), x=spaces.Box(0, 1, (2,)))

    def observe(self):
        return super().observe() | {"action_mask": self.action_masks().astype(np.int8)}


class Wide(Sampled):
    observation_space = spaces.MultiDiscrete([3, 4], start=[1, -2])
    action_space = spaces.Tuple([spaces.Box(-2, 5, (1001,)), spaces.MultiBinary(2)])


class Played:
    """Random episodes, with both kinds of end."""

    def __init__(self, kind):
        env, self.episodes = kind(), []
        self.spaces, self.is_masked = (
            (env.observation_space, env.action_space),
            isinstance(env, Masked),
        )
        self.layouts = layouts_of(*self.spaces, self.is_masked)
        for seed in range(5):
            seen, steps = [self._with_mask(env, env.reset(seed=seed)[0])], []
            while not (steps and any(steps[-1][2:])):
                masks = seen[-1][1][None] if self.is_masked else None
                action = self.layouts[1].trial(1, masks, seed=[seed, len(steps)])[0]
                observation, *results, _ = env.step(action)
                seen.append(self._with_mask(env, observation))
                steps.append((action, *map(np.asarray, results)))
            self.episodes.append((seen, *map(np.array, zip(*steps, strict=True))))
        assert {bool(episode[3][-1]) for episode in self.episodes} == {False, True}

    def _with_mask(self, env, observation):
        return (observation, env.action_masks()) if self.is_masked else observation

    def record(self, path="out/steps.csv"):
        layout, config = unrounded(self.layouts[0]), TrainConfig(algo="ppo", env_id="CartPole-v1")
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(figure, "draw_episodes", lambda *_: b"")
            with recorder.recording(path, config, self.layouts[1], pytest.fail) as witness:
                witness.start(layout)
                for number, (seen, actions, *results) in enumerate(self.episodes):
                    for n, action in enumerate(actions):
                        reward, *ends = (result[n].item() for result in results)
                        now, then = layout.stack([seen[n]]), layout.stack([seen[n + 1]])
                        witness.see(
                            Transition(number, n, now, action, reward, then, *ends, False, {})
                        )
        return DataSettings(path=path)

    def save_with_minari(self, patch, **options):
        minari = pytest.importorskip("minari")
        patch.setenv("MINARI_DATASETS_PATH", str(Path.cwd()))
        layout, buffers = self.layouts[1], []
        for seen, actions, rewards, terminated, truncated in self.episodes:
            observed, masks = batched(seen) if self.is_masked else (batched(seen), None)
            buffers.append(
                minari.data_collector.EpisodeBuffer(
                    observations=observed,
                    actions=layout.structured(layout.split(actions)),
                    rewards=rewards,
                    terminations=terminated,
                    truncations=truncated,
                    infos={"action_mask": masks} if self.is_masked else {},
                )
            )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of the author and the like
            own = dict(zip(["observation_space", "action_space"], self.spaces, strict=True))
            minari.create_dataset_from_buffers("logs-v0", buffers, **own, **options)
        return DataSettings(path="logs-v0")

    def arrays(self):
        seen, *rest = zip(*self.episodes, strict=True)
        actions, *rest = map(np.concatenate, rest)
        return {
            "observations": batched([row for each in seen for row in each[:-1]]),
            "next_observations": batched([row for each in seen for row in each[1:]]),
            "actions": self.layouts[1].structured(self.layouts[1].split(actions)),
            **dict(zip(["rewards", "terminated", "truncated"], rest, strict=True)),
        }

    def check(self, data):
        seen, actions, *rest = zip(*self.episodes, strict=True)
        expected = self.layouts[0].stack([row for each in seen for row in each])
        assert data.observations.dtype == expected.dtype
        assert data.observations.tobytes() == expected.tobytes()
        assert data.valid.tolist() == [n < len(a) for a in actions for n in range(len(a) + 1)]
        for column, given in zip(
            (data.rewards, data.terminated, data.truncated), rest, strict=True
        ):
            padded = np.concatenate([np.append(each, 0) for each in given])
            assert column.tolist() == padded.astype(column.dtype).tolist()
        assert data.actions.dtype == self.layouts[1].dtype
        decoded = decoder_for(data.action_layout)(torch.from_numpy(data.actions[data.valid]))
        np.testing.assert_allclose(decoded, np.concatenate(actions), atol=1e-6)


def batched(rows):
    if isinstance(rows[0], dict):
        return {key: batched([row[key] for row in rows]) for key in rows[0]}
    if isinstance(rows[0], tuple):
        return tuple(map(batched, zip(*rows, strict=True)))
    return np.array(rows)


class Filmed(Seeing):
    """HDF5 takes the slash in the camera's name for a folder."""

    observation_space = spaces.Dict(camera=spaces.Box(0, 255, (32, 32, 3), np.uint8))


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(source, "_NUMBERS_AT_ONCE", 40)


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize(
    "kind", named([Sampled, Nested, Masked, MaskInside, Seeing, Wide], [Nested, Masked, Seeing])
)
def test_a_recording_and_arrays_give_what_the_env_gave(kind):
    played = Played(kind)
    settings = played.record()
    played.check(data := read_dataset(settings, is_masked=played.is_masked))
    assert data.observation_layout.space == played.spaces[0]
    assert read_dataset(DataSettings(path="out"), None, played.layouts).digest == data.digest
    assert read_dataset(DataSettings(), played.arrays(), played.layouts).digest == data.digest


@pytest.mark.parametrize("kind", [Sampled, Nested, Masked])
@pytest.mark.parametrize("episode", ["episode", None])
def test_a_recordings_table_alone_gives_the_same_by_named_columns(kind, episode):
    played = Played(kind)
    recorded = read_dataset(played.record(), None, played.layouts)
    columns = {"observation": recorded.observation_names, "action": recorded.action_names}
    columns |= {"reward": "reward", "episode": episode, "terminated": "terminated"}
    settings = DataSettings(path=shutil.copy("out/steps.csv", "alone.csv"), **columns)
    played.check(data := read_dataset(settings, None, played.layouts))
    assert (data.digest, data.account) == (recorded.digest, recorded.account)


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize(
    "kind", named([Sampled, Nested, Masked, MaskInside, Filmed, Wide], [Nested])
)
def test_minari_gives_what_the_env_gave(kind, monkeypatch):
    played = Played(kind)
    settings = played.save_with_minari(monkeypatch, jpeg_encoding=False)
    played.check(data := read_dataset(settings, is_masked=played.is_masked))
    assert (data.observation_layout.space, data.action_layout.space) == played.spaces
    assert (
        read_dataset(DataSettings(path="logs-v0/data"), None, played.layouts).digest == data.digest
    )
    assert read_dataset(played.record(), None, played.layouts).digest == data.digest


@pytest.mark.slow
def test_minaris_jpeg_images_are_those_that_minari_reads(monkeypatch):
    data = read_dataset(Played(Filmed).save_with_minari(monkeypatch))
    episodes = pytest.importorskip("minari").load_dataset("logs-v0")
    expected = np.concatenate([episode.observations["camera"] for episode in episodes])
    assert np.array_equal(data.observations, expected)
    assert "stored as JPEG" in said(data)


def test_minaris_metadata_runs_nothing_and_faults_are_refused(monkeypatch):
    played = Played(Sampled)
    settings, file = played.save_with_minari(monkeypatch), Path("logs-v0/data/metadata.json")
    about = json.loads(file.read_text())
    with pytest.raises(InputError, match=r"data\.reward cannot apply: logs-v0 is a Minari"):
        read_dataset(DataSettings(path="logs-v0", reward="r"))
    with pytest.raises(InputError, match=r"episode 0, step \d: action is .* from -3 to -2"):
        read_dataset(settings, None, layouts_of(played.spaces[0], spaces.Box(-3, -2, (1,))))
    Path("trap.py").write_text("raise SystemExit")
    spec = json.dumps({"id": "Trap-v0", "entry_point": "trap:Env"})
    file.write_text(json.dumps(about | {"action_space": None, "env_spec": spec}))
    played.check(read_dataset(settings, None, played.layouts))
    for change, cause in [
        ({"action_space": None, "env_spec": spec}, "does not state its spaces"),
        ({"data_format": "arrow"}, "stored as arrow"),
        ({"action_space": '{"type": "Text"}'}, "has a Text space"),
        ({"total_steps": 10**13}, "GB of memory"),
    ]:
        file.write_text(json.dumps(about | change))
        with pytest.raises(InputError, match=cause):
            read_dataset(settings)
    file.write_text(json.dumps(about))
    file.with_name("main_data.hdf5").write_text("cut off")
    with pytest.raises(InputError, match=r"main_data\.hdf5 cannot be read"):
        read_dataset(settings)


def test_a_recorded_mask_may_go_unobeyed():
    played = Played(MaskInside)
    data = read_dataset(played.record())
    assert not data.observation_layout.is_masked
    assert data.observations["f0"][:4].tolist() == [[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 0, 0]]


def test_a_recording_that_does_not_fit_is_refused():
    settings = Played(Sampled).record()
    seen, chosen = Sampled.observation_space, Sampled.action_space
    for layouts, cause in [
        (layouts_of(spaces.Box(0, 1, (3,)), chosen), r"\(2,\), where the env has .* \(3,\)"),
        (layouts_of(seen, spaces.Discrete(9)), "continuous action .* discrete action"),
        (layouts_of(seen, spaces.Box(-3, -2, (1,))), r"line \d+: action\[0\] is .* -3 to -2"),
    ]:
        with pytest.raises(InputError, match=cause):
            read_dataset(settings, None, layouts)
    with pytest.raises(InputError, match="has no action masks"):
        read_dataset(settings, is_masked=True)
    with pytest.raises(InputError, match=r"data\.episode cannot apply: out.steps\.csv is a rec"):
        read_dataset(DataSettings(path=settings.path, episode="episode"))
    with pytest.raises(InputError, match=r"data\.discrete=true contradicts"):
        read_dataset(DataSettings(path=settings.path, discrete=True))


def test_a_damaged_recording_is_refused():
    settings = Played(Filmed).record()
    for name, damaged, cause in [
        ("steps.arrays.npz", lambda whole: whole[:999], r"steps\.arrays\.npz is damaged"),
        ("steps.about.yaml", lambda whole: whole[:40], r"steps\.about\.yaml is damaged"),
        ("steps.about.yaml", lambda whole: whole.replace(b"format: 1", b"format: 9"), "newer"),
        ("steps.csv", lambda whole: whole.replace(b"\n0,1,", b"\n0,0,"), "line 3: step does not"),
    ]:
        whole = (file := Path("out", name)).read_bytes()
        file.write_bytes(damaged(whole))
        with pytest.raises(InputError, match=cause):
            read_dataset(settings)
        file.write_bytes(whole)
    Path("out/steps.arrays.npz").unlink()
    with pytest.raises(InputError, match=r"steps\.arrays\.npz cannot be read"):
        read_dataset(settings)


def test_a_path_must_lead_to_one_source():
    played = Played(Sampled)
    played.record("run/recordings/a.csv")
    played.check(read_dataset(DataSettings(path="run")))
    played.record("run/recordings/b.csv")
    Path("book.xlsx").touch()
    for path, cause in [
        ("run", r"holds 2 recordings. Name one: recordings.a\.csv, recordings.b\.csv"),
        (".", "holds no recording"),
        ("runs", r"there is no runs, and nothing is downloaded. Did you mean run\?"),
        ("book.xlsx", "is not a CSV file"),
        (None, r"data\.path must name"),
    ]:
        with pytest.raises(InputError, match=cause):
            read_dataset(DataSettings(path=path))
