"""A task is learned through each kind of observation and each kind of action."""

import pytest

from rl_runner import train
from tests.quick import named
from tests.spaces.space_envs import ANSWERS, CUES
from tests.tiny_envs import SOLVED, tiny_config

REPLAY = {"learning_starts": 60, "batch_size": 16, "learning_rate": 3e-3}
BUDGETS = {
    "a2c": (1600, {"num_steps": 4}),
    "ppo": (800, {"num_steps": 4, "learning_rate": 3e-3}),
    "dqn": (240, {**REPLAY, "learning_rate": 2e-3}),
    "noisy_dqn": (160, REPLAY),
    "sac": (400, {**REPLAY, "alpha": 0.01}),
    "td3": (240, REPLAY),
}


@pytest.mark.parametrize(
    ("algo", "cues", "answers"),
    named(
        [
            *(("dqn", cues, "discrete") for cues in CUES),
            *(("a2c", "vector", answers) for answers in ANSWERS if answers != "extremes"),
            ("ppo", "image_in_dict", "multi_discrete"),
            ("noisy_dqn", "channels_first", "discrete"),
            ("sac", "nested", "matrix"),
            ("td3", "channels_last", "extremes"),
        ],
        others=pytest.mark.scores,
        quick=[
            ("dqn", "nested", "discrete"),
            ("ppo", "image_in_dict", "multi_discrete"),
            ("td3", "channels_last", "extremes"),
        ],
    ),
)
def test_the_cue_is_answered(algo, cues, answers, tmp_path):
    steps, settings = BUDGETS[algo]
    config = tiny_config(
        algo,
        tmp_path,
        preset="paper",
        env_id="tests.spaces.space_envs:Quiz",
        env_kwargs={"cues": cues, "answers": answers, "disable_env_checker": True},
        algo_kwargs=settings,
        total_timesteps=steps,
        eval_episodes=16,
        threads=1,
        compile=False,
    )
    assert train(config).metrics["eval_return_mean"] > SOLVED
