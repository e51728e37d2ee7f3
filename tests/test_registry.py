"""The registry, with an algorithm of the user's own."""

from dataclasses import dataclass

import pytest
import torch

from rl_runner import InputError, TrainConfig, algorithms, load, load_config, registry, train
from rl_runner.registry import (
    AlgorithmSpec,
    get_algorithm_spec,
    list_algorithm_specs,
    register_algorithm,
)


@dataclass(frozen=True, kw_only=True)
class MarkedSettings(algorithms.DQN.settings_class):
    mark: float = 1.0


class MarkedDQN(algorithms.DQN):
    settings_class = MarkedSettings

    def update(self, batch):
        result = super().update(batch)
        return result._replace(metrics=result.metrics | {"mark": torch.tensor(self.settings.mark)})


@pytest.fixture
def marked(workdir, monkeypatch):
    monkeypatch.setattr(registry, "_SPECS", dict(registry._SPECS))
    spec = AlgorithmSpec("marked", MarkedDQN)
    register_algorithm(spec)
    return spec


def test_it_lists_the_shipped_algorithms_and_the_users(marked):
    names = {spec.name for spec in list_algorithm_specs()}
    assert names >= {"ppo", "a2c", "dqn", "noisy_dqn", "sac", "td3", "marked"}
    assert get_algorithm_spec("marked") is marked
    assert get_algorithm_spec("td3").algorithm is algorithms.TD3


@pytest.mark.usefixtures("marked")
def test_the_users_algorithm_trains_and_loads():
    settings = {"mark": 7, "learning_starts": 10}
    result = train(
        TrainConfig(algo="marked", env_id="CartPole-v1", total_timesteps=20, algo_kwargs=settings)
    )
    assert result.metrics["mark"] == 7
    agent = load(result.run_dir)
    assert type(agent.algorithm) is MarkedDQN
    assert agent.evaluate().items() <= result.metrics.items()


@pytest.mark.usefixtures("marked")
def test_its_settings_come_from_files_and_overrides_and_are_checked(write):
    write("mine/algo/marked.yaml", "name: marked\nmark: 3")
    line = ["--config-dir", "mine", "algo=marked", "env=cartpole"]
    assert load_config(*line).algo_kwargs["mark"] == 3
    with pytest.raises(InputError, match=r"algo\.mark must be a number"):
        load_config(*line, "algo.mark=high")


@pytest.mark.usefixtures("marked")
def test_a_taken_name_a_wrong_class_and_an_unknown_name_are_refused():
    with pytest.raises(InputError, match="already"):
        register_algorithm(AlgorithmSpec("dqn", MarkedDQN))
    with pytest.raises(InputError, match="subclass"):
        register_algorithm(AlgorithmSpec("other", dict))
    with pytest.raises(InputError, match="Did you mean marked"):
        get_algorithm_spec("markd")
    assert get_algorithm_spec("dqn").algorithm is algorithms.DQN
