"""TQC's and CrossQ's own parts, against values worked out by hand."""

import pytest
import torch

from rl_runner.algorithms.tqc import quantile_huber_loss
from rl_runner.models.renorm import BatchRenorm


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
