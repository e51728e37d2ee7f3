"""`pytest -m gpu`: every algorithm trains, resumes and exports on CUDA."""

import numpy as np
import pytest
import torch

from rl_runner import load
from rl_runner.deploy.export import export_policy
from tests.experiment.interruptions import train_through, train_until, walk_config
from tests.experiment.test_recorded import OFFLINE, config_for, stopped_after, write_logs
from tests.tiny_envs import ALGORITHMS

NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch sees no GPU")
DEVICES = [
    pytest.param("cuda", marks=[pytest.mark.gpu, pytest.mark.slow, NO_GPU]),
    pytest.param("cpu", marks=pytest.mark.slow),  # which keeps this test itself in repair
]


@pytest.mark.usefixtures("workdir")
@pytest.mark.filterwarnings("ignore:.*(no number named cost|not exact)")
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("algo", ALGORITHMS)
def test_it_trains_resumes_and_exports(algo, device, tmp_path):
    config = walk_config(algo, "run", device=device)
    halfway = train_until(config, 48).weights()
    run = train_through(config)
    assert (run.record["status"], run.config["device"]) == ("finished", device)
    assert len(run.record["resumes"]) == 1
    assert run.weights() != halfway

    agent = load("run")
    assert {weights.device.type for weights in agent.algorithm.policy.parameters()} == {device}
    assert agent.evaluate()["eval_return_mean"] == pytest.approx(run.values("eval_return_mean")[-1])
    path = export_policy(agent.algorithm, tmp_path, "pt2")
    observations = np.random.default_rng(0).random((5, 2), np.float32)
    found = torch.export.load(path).module()(torch.from_numpy(observations))
    np.testing.assert_allclose(found.detach().numpy(), agent.predict(observations), atol=1e-3)


@pytest.mark.usefixtures("workdir")
@pytest.mark.filterwarnings("ignore:.*not exact")
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("algo", "kind"), OFFLINE)
def test_it_learns_from_data_resumes_and_exports(algo, kind, device, tmp_path, monkeypatch):
    write_logs(kind)
    config = config_for(algo, device=device, run_dir="run")
    halfway = stopped_after(config, 21, monkeypatch).weights()
    run = train_through(config)
    assert (run.record["global_step"], run.config["device"]) == (50, device)
    assert run.weights() != halfway
    assert export_policy(load("run").algorithm, tmp_path, "pt2").is_file()
