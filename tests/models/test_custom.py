"""A user's own networks and classes for SAC and TD3."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

from rl_runner import load
from rl_runner.algorithms import SAC, TD3
from tests.quick import named

MINE = "tests.models.my_parts"
TRAIN = "env.id=Pendulum-v1 algo.learning_starts=20 algo.batch_size=8 algo.hidden_sizes=[4]"
ONE_STEP = "total_timesteps=1 eval_episodes=1 eval_max_steps=2"
NETWORKS = f"algo.actor_arch={MINE}:Network algo.critic_arch={MINE}:Critic"


@pytest.mark.parametrize(("algo", "outputs"), named([("td3", 1), ("sac", 2)], quick=[("sac", 2)]))
def test_own_networks_are_trained_and_loaded(cli, algo, outputs):
    line = f"algo={algo} {TRAIN} {NETWORKS} algo.n_critics=3 algo.hidden_sizes=[256,256]"
    untrained, trained = (
        load(cli.train(f"{line} total_timesteps={steps}").path).algorithm for steps in (1, 40)
    )
    assert trained.actor.network.mine.weight.shape == (outputs, 3)
    layers = [
        [one.actor.network.mine, *(critic.mine for critic in one.critic.network.critics)]
        for one in (untrained, trained)
    ]
    moved = [not torch.equal(old.weight, new.weight) for old, new in zip(*layers, strict=True)]
    assert moved == [True] * 4


@pytest.mark.parametrize(
    ("critics", "is_refused"),
    [
        (f"algo.critic_arch={MINE}:Critic", True),
        ("algo.critic_hidden_sizes=[8]", True),
        ("algo.critic_hidden_sizes=[8] algo.hidden_sizes=[256,256]", False),
        ("", False),
    ],
)
def test_sizes_that_shape_no_network_are_refused(cli, critics, is_refused):
    outcome = cli(f"algo=td3 {TRAIN} algo.actor_arch={MINE}:Network {critics} {ONE_STEP}")
    is_named = "algo.hidden_sizes has no effect" in outcome.stderr
    assert (outcome.status, is_named) == (2 * is_refused, is_refused)


def test_own_classes_give_the_loss_and_the_target(cli):
    classes = f"algo.actor_type={MINE}:Pushy algo.critic_type={MINE}:Optimist"
    run = cli.train(f"algo=td3 {TRAIN} preset=paper {classes} algo.learning_rate=0.3")
    assert run.values("target_q_mean") == [42]
    assert load(run.path).predict(np.float32([1, 0, 0])) > 1.9


@pytest.mark.parametrize("algo", ["td3", "sac"])
def test_batch_norm_learns_from_updates_and_not_from_acting(cli, algo):
    run = cli.train(f"algo={algo} {TRAIN} preset=paper algo.actor_arch={MINE}:Regularised")
    updates = run.values("total_gradient_steps")[-1] // (2 if algo == "td3" else 1)
    assert run.checkpoint()["policy"]["network.network.before.0.num_batches_tracked"] == updates > 0


@pytest.mark.parametrize("algorithm", [SAC, TD3])
def test_dropout_is_off_when_acting_and_on_when_learning(algorithm):
    space = Box(-1, 1, (8,))
    actor = algorithm(space, space, actor_arch=f"{MINE}:Regularised").actor
    observations = torch.arange(32.0).reshape(4, 8) / 32
    with torch.no_grad():
        assert torch.equal(actor.act(observations), actor.act(observations))
    assert not torch.equal(actor.act(observations), actor.act(observations))


@pytest.mark.parametrize("name", ["Impostor", "impostor"])
@pytest.mark.parametrize(
    "key", ["env.id", "algo.actor_arch", "algo.critic_arch", "algo.actor_type", "algo.critic_type"]
)
def test_what_is_of_the_wrong_kind_is_never_called(cli, workdir, key, name):
    message = cli.refusal(f"algo=td3 {TRAIN} total_timesteps=1 {key}={MINE}:{name}")
    why = "is a function" if (key, name) == ("env.id", "impostor") else "must be a subclass of"
    assert f"{key}: {MINE}:{name} {why}" in message
    assert not (workdir / "called").exists()


@pytest.mark.parametrize(
    ("override", "named"),
    [
        (f"algo.actor_arch={MINE}:TooWide", "shape [2, 1], and it gave [2, 2]"),
        (f"algo.actor_arch={MINE}:Critic", "forward(self, observations)"),
        (f"algo.critic_arch={MINE}:Network", "forward(self, observations, actions)"),
        ("algo.actor_arch=torch.nn:ReLU", "__init__(self, observation_size, output_size)"),
        ("algo.actor_arch=torch.nn:Identity", "no parameters"),
        (f"algo.actor_arch={MINE}:Netwrok", "Did you mean Network"),
        (f"algo.actor_arch={MINE}.Network", "module:Class"),
        (f"algo.actor_type={MINE}:Network", "TD3Actor"),
    ],
)
def test_a_network_that_does_not_fit_is_told_what_would(cli, override, named):
    assert named in cli.refusal(f"algo=td3 {TRAIN} total_timesteps=1 {override}")


def test_a_subclass_that_cannot_be_made_is_refused_with_the_signature(cli):
    message = cli.refusal(f"algo=td3 {TRAIN} algo.critic_type={MINE}:Demanding")
    assert "__init__(self, network)" in message


def test_a_critic_type_needs_no_argument_but_the_network(cli, module):
    module(
        "own",
        """
        from rl_runner.models import TD3Critic
        class Critic(TD3Critic):
            def __init__(self, network):
                super().__init__(network)
        """,
    )
    assert cli.small("algo=td3 env=pendulum algo.critic_type=own:Critic").status == 0
