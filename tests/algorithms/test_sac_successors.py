"""TQC's and CrossQ's own parts, against values worked out by hand."""

import pytest
import torch
from gymnasium.spaces import Box

from rl_runner.algorithms import CrossQ, ReplayBatch
from rl_runner.algorithms.tqc import quantile_huber_loss
from rl_runner.models.layers.renorm import BatchRenorm


def test_the_quantile_loss_and_its_gradient():
    quantiles = torch.tensor([[[0.0, 1.0]]], requires_grad=True)  # at the levels 1/4 and 3/4
    (loss,) = quantile_huber_loss(quantiles, torch.tensor([[0.5, 3.0]]))
    assert loss.item() == pytest.approx((0.125 / 4 + 2.5 / 4 + 0.125 / 4 + 1.5 * 3 / 4) / 4)
    (gradient,) = torch.autograd.grad(loss, quantiles)
    assert gradient.flatten().tolist() == pytest.approx([-(0.5 + 1) / 16, (0.5 / 4 - 3 / 4) / 4])


def test_renormalising_begins_after_the_warm_up_and_is_clipped():
    norm, batch = BatchRenorm(2, None, warm_up=0), torch.tensor([[1.0, 90], [3, 110]])
    assert norm(batch).flatten().tolist() == pytest.approx([-0.707] * 2 + [0.707] * 2, abs=1e-3)
    assert norm.running_mean.flatten().tolist() == pytest.approx([0.02, 1])
    assert norm.running_variance.flatten().tolist() == pytest.approx([1.01, 2.99])
    with torch.no_grad():
        by_running_statistics = norm(batch)
    mild, wild = norm(batch).T.tolist()
    assert mild == pytest.approx(by_running_statistics[:, 0].tolist())
    assert wild == pytest.approx([5 - 3 * 0.5**0.5, 5 + 3 * 0.5**0.5], abs=1e-3)
    assert norm.passes == 2


@pytest.mark.parametrize(
    "line",
    [
        "algo=crossq algo.tau=0.1",
        "algo=crossq algo.layer_norm=true",
        "algo=tqc algo.dropped_quantiles=25",
        "algo=tqc algo.critic_arch=a:B",
        "algo=tqc algo.loss=mse",
    ],
)
def test_a_setting_that_cannot_apply_is_refused_by_name(cli, line):
    assert line.split()[1].partition("=")[0] in cli.refusal(f"{line} env=pendulum")


class Curious(CrossQ):
    def compute_actor_loss(self, batch, noise, alpha):
        self.critic(batch.observations, batch.actions)
        return super().compute_actor_loss(batch, noise, alpha)


def test_asking_crossqs_networks_outside_their_losses_changes_nothing():
    spaces, sizes = (Box(-9, 9, (3,)), Box(-1, 1, (2,))), {"critic_hidden_sizes": [8]}
    plain, curious = (kind(*spaces, hidden_sizes=[8], **sizes) for kind in (CrossQ, Curious))
    batch = ReplayBatch(*(torch.rand(5, *shape) for shape in ((3,), (2,), (), (3,), ())))
    for _ in range(6):
        plain.update(batch), curious.update(batch)
        curious.critic(batch.observations[:1], curious.actor.act(batch.observations[:1]))
    for name, passes in (("actor", 2), ("critic", 6)):
        state = getattr(plain, name).state_dict()
        torch.testing.assert_close(getattr(curious, name).state_dict(), state, rtol=0, atol=0)
        assert {int(count) for key, count in state.items() if key.endswith("passes")} == {passes}


def test_a_class_without_target_critics_is_told_what_needs_them(cli, module):
    module("mine", "from rl_runner.algorithms import SAC\nclass A(SAC): has_target_critics = False")
    line = "algo=mine:A env=pendulum preset=none algo.learning_starts=10"
    assert "algo.tau" in cli.small(f"{line} algo.tau=0.9").stderr
    assert "its own compute_critic_loss" in cli.small(line).stderr
