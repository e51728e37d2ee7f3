"""PettingZoo's teams and games: their transitions by hand, and whole runs on them."""

import csv
import os
import shutil
from contextlib import closing, contextmanager
from functools import partial
from importlib import import_module

import gymnasium as gym
import numpy as np
import pytest
import torch

import rl_runner
from rl_runner import Callback, InputError, RunError, TrainConfig, train
from rl_runner.envs.episodes import InfoReader
from rl_runner.envs.groups.choosing import group_of_copies
from rl_runner.envs.groups.games import Versus
from rl_runner.envs.making.factory import recipe_for
from rl_runner.envs.making.scenario import scenario_for
from rl_runner.training.self_play import SelfPlay
from tests.conftest import RunFiles
from tests.experiment.interruptions import outcome_of, train_through, train_until, walk_config
from tests.manual import example
from tests.quick import named
from tests.tiny_envs import Aim, Choose

pettingzoo = pytest.importorskip("pettingzoo")
from tests.envs import tiny_agents  # noqa: E402

pytestmark = pytest.mark.usefixtures("workdir")
HERE, TIC_TAC_TOE = tiny_agents.__name__, "pettingzoo.classic.tictactoe.tictactoe"


@contextmanager
def group_of(name, wrap=lambda envs: envs, count=1, kept=(), **fields):
    config = TrainConfig(env_id=f"{HERE}:{name}", num_envs=count, **fields)
    recipe = recipe_for(scenario_for(config, "training"))
    with recipe.opened() as env:
        layout, _ = recipe.layouts_of(env)
    read_info = InfoReader(kept, kept=kept)
    with closing(wrap(group_of_copies(recipe)(recipe, layout, read_info, range(count)))) as envs:
        envs.open()
        yield envs


def transitions_of(envs, rows, actions):
    """Those that are valid: the row, what it saw, its reward, what followed, and how it ended."""
    step = envs.step(np.array(actions))
    columns = step.columns()
    ends = np.where(step.terminated, "end", np.where(step.truncated, "cut", ""))
    each = zip(rows, step.rewards.round(3), step.next_observations, ends, strict=True)
    found = [
        (n, a.tolist(), pytest.approx(r), b.tolist(), e) for n, (a, r, b, e) in enumerate(each)
    ]
    return [one for one, is_valid in zip(found, columns["valid"], strict=True) if is_valid], step


@pytest.mark.parametrize("slip", [None, "lingers"])
def test_agents_who_join_and_leave_give_their_own_transitions(slip):
    with group_of("Relay", kept=("cost",), env_kwargs={"slip": slip}) as envs:
        found, step = transitions_of(envs, envs.reset([0, 0, 0]), [1, 0, 1])
        assert found == [(0, [0, 0], 1.1, [1, 0], "end"), (1, [0, 10], 1.0, [1, 10], "")]
        assert step.extras.tolist() == [[1], [1], [0]]
        found, step = transitions_of(envs, step.observations, [1, 1, 0])
        assert found == [(1, [1, 10], 2.1, [2, 10], ""), (2, [1, 20], 2.0, [2, 20], "")]
        assert not step.episodes
        found, step = transitions_of(envs, step.observations, [0, 0, 1])
        assert found == [(1, [2, 10], 3.0, [3, 10], "cut"), (2, [2, 20], 3.1, [3, 20], "cut")]
    (episode,) = step.episodes
    assert (episode["episode_return"], episode["episode_length"]) == (pytest.approx(12.3), 3)
    assert (episode["info_cost_sum"], episode["is_success"]) == (6, 0)  # b alone has succeeded
    assert step.observations[:2].tolist() == [[0, 0], [0, 10]]


def test_a_time_limit_cuts_those_who_are_there():
    with group_of("Relay", env_kwargs={"max_episode_steps": 2}) as envs:
        envs.reset([0] * 3)
        found, _ = transitions_of(envs, envs.step(np.zeros(3, int)).observations, [0] * 3)
    assert [(row, end) for row, *_, end in found] == [(1, "cut"), (2, "cut")]


def test_an_agent_can_be_shown_its_seat_and_its_critic_the_state():
    with group_of("Relay", agent_ids=True, algo_kwargs={"central_critic": True}) as envs:
        seen, seat, state = envs.reset([0] * 3)[1]
    assert (seen.tolist(), seat, state.tolist()) == ([0, 10], 1, [0, 2])


class TakingOne:
    def move(self, rows, envs):
        return np.zeros(len(rows), int)

    forget = tick = lambda *_: None


def seed_for(seat):
    return next(n for n in range(9) if np.random.default_rng([n, 2]).integers(2) == seat)


def test_a_games_step_runs_to_the_next_own_move_and_the_loser_sees_its_loss():
    """The opponent takes one stone, and each of its moves pays the learner 0.25."""
    fields = {"env_kwargs": {"toll": 0.25}, "algo_kwargs": {"action_mask": True}}
    with group_of("Nim", partial(Versus, opponent=TakingOne()), 2, **fields) as envs:
        rows = envs.reset([seed_for(0), seed_for(1)])
        assert rows["f0"].tolist() == [4, 3]
        step = envs.step(np.array([0, 0]))
        assert step.next_observations["f0"].tolist() == [2, 1]
        assert step.next_observations["f1"].tolist() == [[True, True], [True, False]]
        assert (step.rewards.tolist(), step.any_ended) == ([0.25, 0.25], False)
        step = envs.step(np.array([0, 0]))
    assert step.next_observations["f0"].tolist() == [0, 0]
    assert step.rewards.tolist() == [-0.75, 1]
    assert (step.terminated.tolist(), step.truncated.tolist()) == ([True, True], [False, False])
    assert set(step.observations["f0"].tolist()) <= {3, 4}
    scores = sorted((each["episode_return"], each["episode_length"]) for each in step.episodes)
    assert scores == [(-0.5, 2), (1.5, 2)]


def config_for(algo, name, run_dir=None, env_kwargs=(), **fields):
    own = {"env_id": f"{HERE}:{name}", "env_kwargs": dict(env_kwargs), "num_envs": 2}
    settings = fields.pop("algo_kwargs", {}) | ({} if name == "Relay" else {"action_mask": True})
    return walk_config(algo, run_dir, settings, **own | {"eval_random": False} | fields)


def alone(kind: str) -> pettingzoo.ParallelEnv:
    return tiny_agents.Alone(plain(kind))


def plain(kind: str) -> gym.Env:
    return gym.wrappers.TimeLimit(gym.make("CartPole-v1"), 12) if kind == "cut" else KINDS[kind]()


KINDS = {"discrete": Choose, "bounded": Aim}
PAIRS = [
    ("ppo", "cut"),
    ("a2c", "bounded"),
    ("dqn", "cut"),
    ("sac", "bounded"),
    ("pqn", "discrete"),
]


@pytest.mark.parametrize(("algo", "kind"), named(PAIRS, PAIRS[:1]))
def test_a_team_of_one_gives_the_plain_envs_very_run(algo, kind):
    one, other = (
        outcome_of(train_through(walk_config(algo, None, env_id=name, env_kwargs={"kind": kind})))
        for name in (f"{__name__}:plain", f"{__name__}:alone")
    )
    for part in ("rows", "weights", "best", "algorithm", "store", "picker"):
        assert one[part] == other[part], part


@pytest.mark.parametrize("algo", named(["ppo", "a2c", "dqn"], ["ppo"]))
def test_an_absent_agent_teaches_nothing(algo):
    clean, littered = (
        train_through(config_for(algo, "Relay", env_kwargs={"junk": junk})) for junk in (None, 77)
    )
    assert clean.weights() == littered.weights()


MEMORY = {"recurrent": "gru", "recurrent_size": 4, "minibatch_size": 12}
RUNS = {
    "team": ("ppo", "Relay", {"algo_kwargs": {"central_critic": True, **MEMORY}}),
    "game": ("ppo", "Nim", {"algo_kwargs": MEMORY, "total_timesteps": 204}),
    "masked team": ("a2c", "Apart", {"agent_ids": True}),
    "team with replay": ("dqn", "Relay", {"algo_kwargs": {"n_step": 2}}),
    "game with replay": ("rainbow", "Nim", {}),
    "team in workers": ("ppo", "Relay", {"env_workers": 2, "num_envs": 3}),
    "game in workers": ("ppo", "Nim", {"env_workers": 2, "num_envs": 3}),
    "native team": ("ppo", "Relay", {"compile": True}),
    "native game": ("ppo", "Nim", {"compile": True}),
    "bonus": ("ppo_rnd", "Relay", {}),
    "spread": ("ppo", "Relay", {"env_id": "mpe/simple_spread-v4"}),
    "tic-tac-toe": ("ppo", "Nim", {"env_id": "classic/tictactoe-v3"}),
}


@pytest.mark.parametrize("way", named(RUNS, ["team", "game"]))
def test_a_stopped_run_resumes_exactly(way, unoptimised):
    algo, name, fields = RUNS[way]
    whole = train_through(config_for(algo, name, **fields))
    assert whole.checkpoint()["native"] == {"changes": 0, "obstacle": None}
    train_until(stopped := config_for(algo, name, "stopped", **fields), 75)
    resumed = train_through(stopped)
    assert resumed.record["exact"], resumed.record["resumes"]
    assert outcome_of(resumed) == outcome_of(whole)
    if "workers" in way:
        here = train_through(config_for(algo, name, **fields | {"env_workers": 0}))
        assert here.weights() == whole.weights()


@pytest.mark.slow
def test_a_game_that_saves_itself_and_reuses_an_array_resumes_exactly():
    train_until(stopped := config_for("ppo", "SavedNim", "stopped"), 75)
    resumed = train_through(stopped)
    assert resumed.record["exact"], resumed.record["resumes"]
    assert resumed.weights() == train_through(config_for("ppo", "SavedNim")).weights()


def test_self_play_faces_its_latest_self_half_of_the_time_and_keeps_ten_earlier_ones():
    config = TrainConfig(total_timesteps=32 * 400)
    learner = rl_runner.algorithms.PPO(
        Choose.observation_space, Choose.action_space, hidden_sizes=[]
    )
    opponent, ages = SelfPlay(learner, config, None), []
    for swap in range(400):
        with torch.no_grad():
            next(learner.policy.parameters()).fill_(swap)
        for _ in range(32):
            opponent.tick()
        ages.append(swap - int(next(opponent.policy.parameters()).max()))
    assert [int(next(iter(each.values())).max()) for each in opponent.pool] == [
        *range(200, 400, 20)
    ]
    assert ages.count(0) == pytest.approx(200, abs=30)
    assert 150 < max(ages) < 200


def test_evaluation_plays_each_opponent_from_both_seats(cli):
    """From 4 stones, the first player wins by the best play, and the second if both take one."""
    line = f"algo={HERE}:TakesOne env.id={HERE}:Nim eval_episodes=3 num_envs=2"
    outcome = cli(f"{line} opponents=[{HERE}:TakesOne,{HERE}:PlaysNimWell] eval_random=false")
    metrics = outcome.result["metrics"]
    assert [metrics[f"eval_{name}_rate"] for name in ("win", "draw", "loss")] == [0.5, 0, 0.5]
    assert (metrics["eval_episodes"], metrics["eval_length_mean"]) == (4, 2)
    assert metrics["eval_return_mean/PlaysNimWell"] == -1
    assert "PlaysNimWell: -1" in outcome.stderr
    assert "100% lost" in outcome.stderr


class Paying(Callback):
    def on_train_start(self, progress):
        progress.set_env_attr("bonus", 100.0)


def wrapped_relay() -> pettingzoo.ParallelEnv:
    return pettingzoo.utils.BaseParallelWrapper(tiny_agents.Relay())


def test_an_attribute_reaches_the_env_below_pettingzoos_wrappers():
    config = config_for("a2c", "Relay", env_id=f"{__name__}:wrapped_relay", total_timesteps=36)
    assert min(RunFiles(train(config, [Paying()]).run_dir).values("episode_return")) > 600


def test_the_adapters_own_names_hide_none_of_the_envs():
    with group_of("Nim", partial(Versus, opponent=TakingOne())) as envs:
        envs.reset([seed_for(0)])
        envs.set_attribute("moves", 7)  # which this env adds to the toll
        assert envs.step(np.array([0])).rewards.tolist() == [7]


@pytest.mark.parametrize(
    ("name", "slip", "message"),
    [
        ("Nim", "hoards", r"last\(\) paid \w+ -?0.5, and `rewards` had -?0.[27]5"),
        ("Nim", "forgets", r"last\(\) paid first 0, and `rewards` had 0.25"),
        ("Relay", "insists", "wants an action for 'a', who has finished"),
    ],
)
def test_an_env_that_breaks_pettingzoos_rules_is_told_which(name, slip, message):
    own = {"slip": slip} | ({"toll": 0.25} if name == "Nim" else {})
    config = TrainConfig(env_id=f"{HERE}:{name}", env_kwargs=own)
    with recipe_for(scenario_for(config, "training")).opened() as env:
        env.reset(seed=0)
        with pytest.raises(RunError, match=message):
            [env.step(0 if name == "Nim" else np.zeros(3, int)) for _ in range(4)]


def test_scores_that_mean_nothing_are_warned_of(cli):
    assert "add up to 0" in cli(f"algo=random env.id={HERE}:Relay env.slip=rivals").stderr
    assert "add up to 0" not in cli(f"algo=random env.id={HERE}:Relay").stderr
    line = f"algo=random env.id={HERE}:Nim env.slip=lenient env.stones=3"
    with pytest.warns(UserWarning, match="TakesTwo makes moves that the mask forbids"):
        cli(f"{line} opponents=[{HERE}:TakesTwo]")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("Relay algo=ppo_lagrangian", "limits the costs of one agent"),
        ("Relay env.slip=spaces", "a has Box(-99.0, 99.0, (2,), float32) and c has"),
        ("Relay env.slip=vanishes", "a left the env, and was neither terminated nor truncated"),
        ("Relay opponents=[rules:Best]", "opponents is for games of two"),
        ("Relay env.size=3", "env.size is not an argument"),
        ("Relay 'env.wrappers.custom=[{class: gymnasium.wrappers:ClipReward}]'", "of PettingZoo"),
        ("Relay vectorized=true", "has no vector entry point"),
        ("Relay algo=dqn algo.her=future", "algo.her is for one agent"),
        ("Apart algo.central_critic=true", "needs the env's state()"),
        ("Nim env.players=3", "only games of two are served"),
        ("Nim env.max_episode_steps=3", "keeps its own time limit"),
        ("Nim opponents=[nowhere]", "there is no run folder or checkpoint nowhere"),
        ("Nim opponents=[a/best,b/best]", "would both be called best"),
        ("Nim opponents=[]", "needs at least one"),
        ("Nim env.id=CartPole-v1 agent_ids=true", "agent_ids is for PettingZoo's envs"),
        ("Nim env.id=classic/tictactoe-v2", "Did you mean classic/tictactoe-v3"),
    ],
)
def test_refusals(cli, line, message):
    assert message in cli.refusal(f"compile=false env.id={HERE}:{line}")


@pytest.mark.slow
def test_in_python_an_env_is_a_class_an_object_or_an_annotated_function():
    config = TrainConfig(algo="a2c", total_timesteps=30, eval_episodes=1)
    for env in (tiny_agents.Relay, tiny_agents.Relay(), wrapped_relay):
        assert train(config, env=env).metrics["eval_length_mean"] == 3
    assert "eval_win_rate" in train(config, env=import_module(TIC_TAC_TOE).env).metrics
    with pytest.raises((InputError, RunError), match="annotated `-> ParallelEnv`"):
        train(config, env=lambda: tiny_agents.Relay())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["simple_spread_v4", "mpe2.simple_spread_v4:parallel_env"])
def test_ids_as_pettingzoos_users_write_them(cli, name):
    assert cli.train(f"env.id={name} env.N=2").values("eval_length_mean") == [20]


@pytest.mark.slow
def test_recordings_films_exports_and_predictions_of_a_team(cli):
    run = cli.train(f"env.id={HERE}:Relay algo.central_critic=true")
    result = cli(f"eval run_dir={run.path} record=true video=true").result
    with open(result["recording"]) as file:
        rows = [row for row in csv.DictReader(file) if row["reward"]]
    lives = [(row["episode"], row["step"], row["info.agent"], row["truncated"]) for row in rows]
    assert " ".join(map("".join, lives)) == "00a0 10b0 11b0 12b1 20c0 21c1"
    assert sum(float(row["reward"]) for row in rows) == result["metrics"]["eval_return_mean"]
    assert len(list(run.path.glob("videos/*.mp4"))) == 1
    assert rl_runner.load(run.path).predict(np.float32([0, 10])) == int(rows[1]["action"])
    assert "observation[2]" not in cli(f"export run_dir={run.path} export_format=c").stderr
    assert cli(f"algo=bc data.path={result['recording']} data.updates=2").status == 0


@pytest.mark.slow
def test_a_sweep_of_games_against_a_run(cli):
    rival = cli.train(f"env.id={HERE}:Nim run_dir=rival agent_ids=true algo.recurrent=gru")
    line = f"-m algo=ppo,dqn env.id={HERE}:Nim opponents=[random,rival] seed=1,2 run_dir=sweep"
    assert cli.small(line, "best_by=eval_win_rate/rival").status == 0
    runs = rl_runner.load_results("sweep").runs
    assert [run["algo.action_mask"] for run in runs] == [True] * 4
    assert all("eval_loss_rate/rival" in run for run in runs)
    result = cli(f"eval run_dir={rival.path} opponents=[{HERE}:TakesOne] record=true video=true")
    assert result.result["metrics"]["eval_episodes"] == 2
    assert cli(f"resume run_dir={rival.path} total_timesteps=300").status == 0
    assert "rival/checkpoints/last.pt has changed" in cli.refusal("resume run_dir=sweep")


@pytest.mark.slow
def test_a_run_goes_on_after_its_opponents_have_moved_or_gone(cli):
    for name in ("rival", "extra"):
        cli.train(f"env.id={HERE}:Nim run_dir={name}")
    cli.train(f"env.id={HERE}:Nim run_dir=run opponents=[rival,extra]")
    os.renames("rival", "elsewhere/rival")
    shutil.rmtree("extra")
    longer = "resume run_dir=run total_timesteps=300"
    assert "must keep its name" in cli.refusal(f"{longer} opponents=[random]")
    outcome = cli(f"{longer} opponents=[elsewhere/rival]")
    assert outcome.status == 0, outcome.stderr


@pytest.mark.scores
@pytest.mark.parametrize("algo", ["ppo", "a2c", "dqn"])
def test_self_play_learns_nim(algo):
    """The first seat wins by the best play, whatever the second does."""
    own = {"env_kwargs": {"stones": 8}, "opponents": [f"{HERE}:PlaysNimWell"], "num_envs": 8}
    config = TrainConfig(algo=algo, env_id=f"{HERE}:Nim", total_timesteps=20_000, **own)
    assert train(config).metrics["eval_win_rate"] == 0.5


@pytest.mark.scores
def test_agents_who_know_their_seats_learn_to_differ():
    config = TrainConfig(env_id=f"{HERE}:Apart", agent_ids=True, total_timesteps=10_000)
    metrics = train(config).metrics
    assert metrics["eval_return_mean"] == 2 * metrics["eval_length_mean"]


@pytest.mark.slow
def test_the_manuals_commands(cli, module):
    module("my_rules", example("several-agents", "class Centre"))
    for text in ("env=simple_spread", "env=tictactoe"):
        command = example("several-agents", text, "sh").removeprefix("python -m rl_runner ")
        metrics = cli.small(command).result["metrics"]
    assert {"eval_win_rate", "eval_draw_rate/Centre"} < metrics.keys()
