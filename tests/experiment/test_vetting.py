"""An algorithm's settings, metrics and priorities do what they say, or the run is refused."""

import json
from dataclasses import dataclass, replace

import pytest
import torch

from rl_runner import InputError, RunError, TrainConfig, load_config, train
from rl_runner.algorithms import DQN, PPO, SAC, TD3, OnPolicyAlgorithm, UpdateResult, setting
from rl_runner.api.agent import Agent
from rl_runner.experiment.checks import vetting
from tests.conftest import RunFiles
from tests.experiment.interruptions import train_through, train_until, walk_config

pytestmark = pytest.mark.usefixtures("workdir")

ACTOR = "algo.actor_arch=tests.models.my_parts:Network"
BOTH = f"{ACTOR} algo.critic_arch=tests.models.my_parts:Critic"
IDLE = {
    "algo=ppo env=cartpole algo.log_std_init=-0.5": "no action in Discrete(2) is continuous",
    "algo=dqn env=cartpole algo.priority_exponent=0.9": "algo.prioritized is false",
    "algo=td3 env=pendulum algo.ou_theta=0.5": "algo.noise_type is not ou",
    "algo=ddpg env=pendulum algo.target_policy_noise_clip=0.1": "algo.target_policy_noise is 0",
    "algo=dqn env=cartpole algo.exploration_fraction=0 algo.epsilon_start=0.5": "algo.explor",
    "algo=a2c env=cartpole algo.hidden_sizes=[] algo.activation=elu": "there is no hidden layer",
    "algo=sac env=pendulum algo.critic_hidden_sizes=[] algo.layer_norm=true": "the critics have no",
    f"algo=sac env=pendulum {BOTH} algo.activation=elu": "no hidden layer is one of ours",
    f"algo=sac env=pendulum {BOTH} algo.hidden_sizes=[7]": "algo.actor_arch and algo.critic_arch",
}


@pytest.mark.parametrize("line", IDLE)
def test_a_setting_that_would_do_nothing_is_refused_by_name(cli, line):
    key = line.split()[-1].partition("=")[0]
    assert f"{key} has no effect, since {IDLE[line]}" in cli.refusal(line)


def test_python_refuses_it_too_unless_it_is_the_default():
    config = TrainConfig(algo="a2c", env_id="CartPole-v1", compile=False)
    agent = Agent(replace(config, algo_kwargs={"log_std_init": 0}))
    assert agent.algorithm.settings.log_std_init == 0
    with pytest.raises(InputError, match=r"algo\.log_std_init has no effect"):
        Agent(replace(config, algo_kwargs={"log_std_init": -1}))


def test_a_presets_value_may_fall_idle():
    line = "algo=td3 env=mountain_car_continuous algo.noise_type=gaussian compile=false"
    config = load_config(*line.split())
    assert Agent(config).algorithm.settings.ou_dt == 0.2
    with pytest.raises(InputError, match=r"algo\.ou_dt has no effect"):
        Agent(replace(config, algo_kwargs=config.algo_kwargs | {"ou_dt": 0.3}))


def test_a_shared_setting_counts_only_if_the_users_update_reads_it(module):
    code = """
        from rl_runner.algorithms import OnPolicyAlgorithm, UpdateResult
        class Own(OnPolicyAlgorithm):
            def update(self, batch):
                log_probs, values, entropy = self.evaluate(batch)
                loss = values + log_probs + self.settings.ent_coef * entropy
                self.optimizer.minimize(loss.sum())
                self.gradient_steps += 1
                return UpdateResult({}, 1)
        """
    module("own", code)
    assert (
        Agent(walk_config("own:Own", "run", {"ent_coef": 0.5})).algorithm.settings.ent_coef == 0.5
    )
    with pytest.raises(InputError, match=r"your update never reads self\.settings\.vf_coef"):
        Agent(walk_config("own:Own", "run", {"vf_coef": 0.1}))


@dataclass(frozen=True, kw_only=True)
class Unannotated(DQN.settings_class):
    n_step = 3


class Undecorated(DQN.settings_class):
    n_step: int = 3


class UndecoratedAndNew(DQN.settings_class):
    penalty: float = setting(0.1, "weight of the penalty")


@pytest.mark.parametrize("settings", [Unannotated, Undecorated, UndecoratedAndNew])
def test_a_default_that_the_dataclass_would_miss_is_refused(register, settings):
    register(type("Mine", (DQN,), {"settings_class": settings}))
    with pytest.raises(InputError, match=rf"{settings.__name__}\.\w+ would be ignored"):
        Agent(walk_config("mine", "run"))


def logging(base, hook, **metrics):
    def compute(self, batch, *rest):
        own = {name: make(self, batch) for name, make in metrics.items()}
        return getattr(base, hook)(self, batch, *rest) | own

    return type("Mine", (base,), {hook: compute})


def seven(algorithm, batch):
    return torch.tensor(7.0)


@pytest.mark.parametrize(
    ("base", "hook", "name"),
    [
        (SAC, "compute_critic_loss", "alpha"),
        pytest.param(SAC, "compute_critic_loss", "entropy", marks=pytest.mark.slow),
        (PPO, "compute_loss", "eval_return_mean"),
        pytest.param(TD3, "compute_actor_loss", "target_q_mean", marks=pytest.mark.slow),
        pytest.param(DQN, "compute_loss", "epsilon", marks=pytest.mark.slow),
        (DQN, "compute_loss", "global_step"),
        pytest.param(DQN, "compute_loss", "info_cost", marks=pytest.mark.slow),
    ],
)
def test_a_metric_with_a_name_of_ours_is_refused(register, base, hook, name):
    register(logging(base, hook, **{name: seven}))
    with pytest.raises(InputError, match=f"The run logs {name} already"):
        Agent(walk_config("mine", "run", log_info=["cost"]))


def test_a_run_that_began_with_such_metrics_goes_on_and_keeps_them_apart(register, monkeypatch):
    register(logging(SAC, "compute_critic_loss", alpha=seven, eval_return_mean=seven))
    with monkeypatch.context() as patch:
        patch.setattr(vetting, "_find_fault", lambda *given: None)
        train_until(walk_config("mine", "run", {"alpha": 0.5}), 52)
    run = train_through(walk_config("mine", "run", {"alpha": 0.5}))
    assert set(run.values("alpha")) == {0.5}
    assert set(run.values("clashing_alpha") + run.values("clashing_eval_return_mean")) == {7}
    assert 7 not in run.values("eval_return_mean")


def test_priorities_go_with_prioritized_replay_and_with_no_other(register):
    class Mine(DQN):
        def update(self, batch):
            priorities = batch.rewards.abs() if batch.weights is None else None
            return super().update(batch)._replace(priorities=priorities)

    register(Mine)
    with pytest.raises(InputError, match=r"not draw by priority\. Set algo\.prioritized=true"):
        Agent(walk_config("mine", "run"))
    with pytest.raises(InputError, match=r"algo\.prioritized needs `priorities`"):
        Agent(walk_config("mine", "run", {"prioritized": True}))


def test_a_helper_may_be_called_q_loss(register):
    register(type("Mine", (SAC,), {"q_loss": lambda self, batch: batch.rewards.mean()}))
    assert train(walk_config("mine", "run")).metrics["global_step"] == 96


def test_a_metric_that_is_only_logged_may_be_nan(register):
    def mean_of_none(algorithm, batch):
        return batch.rewards[: int(algorithm.env_steps < 50)].mean()

    register(logging(DQN, "compute_loss", rare=mean_of_none))
    run, plain = (train_through(walk_config(algo, algo)) for algo in ("mine", "dqn"))
    assert run.weights() == plain.weights()
    assert [row["global_step"] for row in run.rows("rare")] == [20, 36]
    assert "rare" not in run.record["metrics"]
    assert "NaN" not in json.dumps(run.rows())


def test_a_loss_of_any_name_that_spoils_the_weights_stops_the_run_at_once(register):
    class Mine(OnPolicyAlgorithm):
        def update(self, batch):
            log_probs, values, _ = self.evaluate(batch)
            error = (log_probs + values).mean() * (torch.nan if self.env_steps == 48 else 1)
            self.optimizer.minimize(error)
            self.gradient_steps += 1
            return UpdateResult({"error": error.detach()}, 1)

    register(Mine)
    with pytest.raises(RunError, match="at step 48: error is nan: training diverged"):
        train(walk_config("mine", "run", checkpoint_interval=24))
    assert RunFiles("run").checkpoint()["global_step"] == 24
