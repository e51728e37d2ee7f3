"""`wrappers.atari` and the two protocols, on the real emulator."""

from contextlib import closing

import ale_py
import gymnasium as gym
import numpy as np
import pytest

from rl_runner import load_config
from rl_runner.envs.episodes import InfoReader
from rl_runner.envs.making.factory import recipe_for
from rl_runner.envs.making.scenario import scenario_for
from rl_runner.envs.restoring.tracking import TrackedEnv

gym.register_envs(ale_py)

NOOP, FIRE = 0, 1
GAME = "env.wrappers.atari"


def make(line, phase="training"):
    return recipe_for(scenario_for(load_config("algo=ppo", *line.split()), phase)).make()


def frames(env):
    return env.unwrapped.ale.getEpisodeFrameNumber()


@pytest.mark.parametrize(
    ("line", "sticky", "preprocessing", "stack"),
    [
        pytest.param("", 0.0, {}, 4, marks=pytest.mark.slow),
        (
            f"env.repeat_action_probability=0.25 {GAME}.grayscale_obs=false {GAME}.frame_skip=3 "
            f"{GAME}.screen_size=42 {GAME}.noop_max=5 {GAME}.frame_stack=2",
            0.25,
            {"grayscale_obs": False, "frame_skip": 3, "screen_size": 42, "noop_max": 5},
            2,
        ),
    ],
    ids=["defaults", "all else"],
)
def test_observations_equal_gymnasiums(line, sticky, preprocessing, stack):
    limit = "env.max_num_frames_per_episode=200"
    ours = make(f"env=breakout {limit} {GAME}.fire_on_reset=false {line}", "evaluation")
    game = gym.make(
        "ALE/Breakout-v5",
        frameskip=1,
        repeat_action_probability=sticky,
        max_num_frames_per_episode=200,
    )
    theirs = gym.wrappers.AtariPreprocessing(game, **preprocessing)
    theirs = gym.wrappers.FrameStackObservation(theirs, stack)
    assert ours.observation_space == theirs.observation_space
    np.testing.assert_array_equal(ours.reset(seed=3)[0], theirs.reset(seed=3)[0], strict=True)
    resets = 0
    for action in np.random.default_rng(0).integers(4, size=80):
        (seen, *outcome, _), (expected, *expected_outcome, _) = (
            ours.step(action),
            theirs.step(action),
        )
        assert np.array_equal(seen, expected)
        assert outcome == expected_outcome
        if any(outcome[1:]):
            resets += 1
            assert np.array_equal(ours.reset()[0], theirs.reset()[0])
    assert resets


@pytest.mark.parametrize(
    ("line", "phase", "sticky", "actions", "skip", "starts", "is_cut_by_lives", "limit"),
    [
        ("", "training", 0, 6, 4, range(5, 35), True, 108_000),
        pytest.param(
            "protocol=mnih2015",
            "training",
            0,
            6,
            4,
            range(1, 31),
            True,
            108_000,
            marks=pytest.mark.slow,
        ),
        ("protocol=mnih2015", "evaluation", 0, 6, 4, range(1, 31), False, 18_000),
        pytest.param(
            "protocol=machado2018",
            "training",
            0.25,
            18,
            5,
            [0],
            False,
            18_000,
            marks=pytest.mark.slow,
        ),
        ("protocol=machado2018", "evaluation", 0.25, 18, 5, [0], False, 18_000),
    ],
)
def test_each_protocol_gives_each_phase_its_env(
    line, phase, sticky, actions, skip, starts, is_cut_by_lives, limit
):
    env = make(f"env=atari env.id=ALE/SpaceInvaders-v5 {line}", phase)
    ale = env.unwrapped.ale
    observation, _ = env.reset(seed=0)
    assert (observation.shape, env.action_space.n) == ((4, 84, 84), actions)
    assert ale.getFloat("repeat_action_probability") == sticky
    assert ale.getInt("max_num_frames_per_episode") == limit
    assert (start := frames(env)) in starts
    rewards, lives = [], ale.lives()
    while ale.lives() == lives:
        _, reward, terminated, _, _ = env.step(FIRE)
        rewards.append(reward)
    assert frames(env) - start == skip * len(rewards)
    assert terminated == is_cut_by_lives
    assert (max(rewards) == 1) if phase == "training" else (max(rewards) >= 5)


def test_a_lost_life_goes_on_with_the_game_and_its_raw_score_is_logged():
    # A brick of the lowest rows pays 1, which clipping would not change. These pay four times.
    with closing(make("env=breakout")) as env:
        game, raw = env.unwrapped, []
        step = game.step

        def generous(action):
            observation, reward, *rest = step(action)
            raw.append(4 * reward)
            return observation, raw[-1], *rest

        game.step = generous
        tracked = TrackedEnv(env, InfoReader(["lives"]))
        tracked.reset(0)
        actions, rewards, lives, episode = np.random.default_rng(3), [], [], None
        while episode is None:
            _, reward, terminated, _, restart = tracked.step(actions.integers(4))
            rewards.append(reward)
            if restart is not None:
                assert terminated
                lives.append(game.ale.lives())
                episode = restart.episode
    assert lives == [4, 3, 2, 1, 5]
    assert set(rewards) == {0, 1}
    assert len(rewards) < episode.pop("info_lives_sum") < 5 * len(rewards)
    of_lives = {"info_lives": 0, "info_lives_max": 5}
    assert episode == {"episode_return": sum(raw), "episode_length": len(rewards), **of_lives}
    assert sum(raw) == 4 * sum(rewards)


@pytest.mark.slow
def test_a_policy_that_never_fires_plays_all_its_lives_in_either_phase():
    def frames_and_lives(phase):
        tracked = TrackedEnv(
            make(f"env=breakout {GAME}.noop_max=0", phase),
            InfoReader(["episode_frame_number", "lives"]),
        )
        tracked.reset(0)
        restarts = (tracked.step(np.int64(NOOP))[-1] for _ in range(300))
        episode = next(restart.episode for restart in restarts if restart and restart.episode)
        return episode["info_episode_frame_number"], episode["info_lives"]

    assert frames_and_lives("evaluation") == frames_and_lives("training")
    assert frames_and_lives("evaluation")[1] == 0


@pytest.mark.slow
def test_training_logs_whole_games_and_replays_single_lives(cli):
    run = cli.train(
        f"algo=dqn env=breakout {GAME}.screen_size=16 algo.hidden_sizes=[4] threads=1",
        *("total_timesteps=320", "log_info=[lives]", "eval_max_steps=2"),
    )
    (length, *_), (score, *_) = run.values("episode_length"), run.values("episode_return")
    replay = run.checkpoint()["trainer"]["store"]
    assert set(run.values("info_lives")) == {0}
    assert replay["columns"]["terminated"][:length].sum() == 5
    assert replay["columns"]["rewards"][:length].sum() == score > 0
    assert replay["frames"].shape == (321, 1, 16, 16)


def test_a_game_that_ends_during_the_no_ops_is_really_reset():
    env = make(f"env=breakout env.max_num_frames_per_episode=3 {GAME}.noop_max=8")
    for _ in range(2):  # FIRE takes 4 frames, so it ends every game too and is given up
        observation, _ = env.reset()
        assert observation in env.observation_space
        assert not env.unwrapped.ale.game_over()
        assert frames(env) < 3


def test_a_game_that_ends_during_the_fire_after_a_lost_life_is_logged_and_really_reset():
    def lose_a_life(line):
        env = make(f"env=breakout {GAME}.noop_max=0 {line}")
        tracked = TrackedEnv(env, InfoReader([]))
        tracked.reset(0)
        steps = 1
        while (outcome := tracked.step(np.int64(NOOP)))[-1] is None:
            steps += 1
        assert outcome[2:4] == (True, False)
        return outcome[-1].episode, steps, env.unwrapped.ale.lives(), frames(env)

    episode, steps, lives, after_fire = lose_a_life("")
    assert (episode, lives) == (None, 4)
    ended = lose_a_life(f"env.max_num_frames_per_episode={after_fire - 1}")
    assert ended == ({"episode_return": 0, "episode_length": steps}, steps, 5, 4)


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("env=pong env.frameskip=4", "frame_skip"),
        ("env=pong env.obs_type=ram", f"{GAME}=null"),
        (f"env=pong {GAME}.frame_stak=2", f"Did you mean {GAME}.frame_stack"),
        ("env=pong env.evaluation.wrappers.atari.frame_skip=0", "frame_skip"),
        ("env=pong env.continuous=true", f"{GAME}.noop_max=0"),
        ("env=atari env.id=ALE/Backgammon-v5", f"{GAME}.noop_max=0"),
        ("env=atari env.id=ALE/Pnog-v5", "ALE/Pong-v5"),
        ("env=atari", "env.id"),
        ("env=cartpole protocol=mnih2015", "for the ids of Atari games"),
    ],
)
def test_what_cannot_work_is_refused(cli, line, named):
    assert named in cli.refusal(f"algo=ppo total_timesteps=1 {line}")
