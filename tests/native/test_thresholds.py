"""Where a last bit could decide something, native code gives torch's very bits."""

import math

import pytest
import torch
from torch.nn import functional

from rl_runner.native.lower import exact as exact_lowering
from tests.native import test_lowering
from tests.native.side_by_side import Cases
from tests.native.test_tracing import Owner, native

SIZES = [1e-45, 1e-40, 1e-38, 1e-20, 0.3, 9.1, 44.5, 87.5, 88.5, 88.72, 88.73, 100, 103.9, 104.1]
SIZES += [1e6, 3e7, 1e9, 1e16, 3e38, math.inf, math.nan, 0]


def numbers():
    sizes = torch.tensor(SIZES)
    return {
        "x": torch.randn(7, 37) * 3,
        "y": torch.rand(7, 37) + 0.1,
        "wide": torch.rand(7, 37, dtype=torch.float64) * 9,
        "whole": torch.randint(-999, 999, (7, 37)),
        "one": torch.rand((), dtype=torch.float64),
        "ends": torch.cat([sizes, -sizes]),
    }


ARITHMETIC = {
    "a product and a sum": lambda t: (t.x * 0.01 - 1, t.x * t.y + t.y, 1 - t.x * t.y - t.y * t.y),
    "doubles": lambda t: (t.wide * 0.1 + t.x, t.x * t.one + t.one, (t.wide * 0.1).float() * 3 + 1),
    "whole numbers": lambda t: (t.whole * 0.01 - 1, t.whole / 7 + t.x, t.whole * 0.1 >= 0.3),
    "overflow": lambda t: t.whole.int() * 1103515245 + 12345 > 0,
    "division": lambda t: (t.x / 0.3 + 1, 0.3 / t.y + 1, t.x / t.y / 3, t.wide / 0.3),
    "powers": lambda t: tuple(x**n + x for n in (2, 3, -1, -2) for x in (t.x, t.wide)),
    "remainders": lambda t: (t.x % 0.1, t.x % -t.y, t.wide % 0.1, t.whole * 0.1 % 0.5),
    "rounding": lambda t: ((t.whole * 0.5).round(), (t.whole * 0.1 * 10).floor(), t.x.ceil()),
    "casts": lambda t: ((t.whole * 0.1 * 10).long(), (t.x * 99).byte(), (t.x * 9).to(torch.int8)),
    "two terms": lambda t: ((t.x * t.y)[:2].sum(0), t.x[:, :2].mean(1)),
    "denormal numbers": lambda t: (t.ends * 0.5, t.ends * 1e-20 > 0),
    "made of comparisons": lambda t: (t.ends.isnan(), functional.hardtanh(t.x)),
}
FUNCTIONS = {
    name: lambda t, f=function: (f(t.x.T) + 1, f(t.wide), f(t.ends), f(t.whole[0]))
    for name, function in ((name, getattr(torch, name)) for name in exact_lowering._IN_MKL)
}


@pytest.fixture(scope="module")
def exact():
    return Cases(ARITHMETIC | FUNCTIONS, numbers, exact=True)


@pytest.mark.parametrize("name", ARITHMETIC | FUNCTIONS)
def test_the_bits_are_torchs(exact, name):
    exact.check(name, rtol=0, atol=0)


def test_that_needs_no_call_of_python(exact):
    has_mkl = exact_lowering._address_of("sin", torch.float32)
    assert set(exact.code.left_to_torch) <= (set() if has_mkl else set(FUNCTIONS))


def test_without_mkl_the_functions_go_back_to_torch(monkeypatch):
    monkeypatch.setattr(exact_lowering, "_address_of", lambda name, dtype: None)
    cases = Cases({"sqrt": FUNCTIONS["sqrt"]}, numbers, exact=True)
    cases.check("sqrt", rtol=0, atol=0)
    assert set(cases.code.left_to_torch) == {"sqrt"}


@pytest.mark.slow
def test_every_lowered_operation_has_a_way_to_torchs_bits():
    def draw():  # as a kernel gets them: torch rounds some functions by the layout
        return {name: tensor.contiguous() for name, tensor in test_lowering.draw().items()}

    cases = Cases(test_lowering.LOWERED, draw, exact=True)
    for name in test_lowering.LOWERED:
        cases.check(name, rtol=0, atol=0)


def test_the_fast_functions_hold_to_the_ends_of_the_range():
    names = "exp expm1 log log1p sin cos tanh sigmoid erf sqrt"
    functions = {name: getattr(torch, name) for name in names.split()}
    functions |= {name: getattr(functional, name) for name in ("elu", "silu", "softplus")}
    functions["hidden tanh"] = lambda x: x.clone().tanh_()
    cases = Cases({name: lambda t, f=f: f(t.ends) for name, f in functions.items()}, numbers, 1)
    cases.expect_elu_by_expm1()
    for name in functions:
        cases.check(name, rtol=6e-7, atol=3e-45)
    assert cases.code.left_to_torch == []


def test_long_sums_keep_their_digits():
    def sums(t):
        return t.x.mean(), t.x.view(-1, 2).sum(0), t.x.view(-1, 32).sum(0)

    cases = Cases({"sums": sums}, lambda: {"x": torch.full((2**20 + 96,), 0.1)}, draws=1)
    cases.check("sums", rtol=2e-5, atol=0)


def masks_of_a_loss(self, steps):
    values = steps[:, None] * self.weight.detach()
    best = (values.sin() * torch.arange(3)).argmax(1)
    done = steps * 0.01 - 1 >= 0
    return {
        "done": (values * done[:, None]).sum(1) > 0,
        "angle": (steps * (math.pi / 6)).sin() >= 0.5,
        "distance": (
            torch.stack([steps * 0.03, steps * 0.04, steps * 0], 1).norm(dim=1) * 20
        ).floor(),
        "total": (steps[:, None] * 0.1).expand(-1, 20).contiguous().sum(1).long(),
        "after a choice": (best * 0 + 100) * 0.01 - 1 >= 0,
        "after the weights": values.clamp(max=100) * 0.01 - 1 >= 0,
    }


def test_the_thresholds_of_a_loss_fall_where_they_do_eagerly():
    steps, owner = torch.arange(300.0), native(masks_of_a_loss)
    found = [owner.run(steps) for _ in range(3)][-1]
    torch.testing.assert_close(found, Owner(masks_of_a_loss).run(steps), rtol=0, atol=0)
    assert found["done"].tolist() == [False] * 100 + [True] * 200
    assert owner.backend.obstacle is None


def test_a_kernels_own_state_moves_as_it_does_eagerly():
    def body(self, x):
        self.total.copy_((self.total * 3.9 + x).sin().sigmoid() * 7)  # which is chaotic

    owners = native(body), Owner(body)
    for owner in owners:
        for _ in range(200):
            owner.run(torch.tensor([0.1, 0.2, 0.3]))
    assert owners[0].total.equal(owners[1].total)
    assert owners[0].backend.obstacle is None


def test_what_only_feeds_a_network_stays_fast():
    def body(self, x):
        features = functional.dropout(x.sigmoid(), 0.5).mean(0)
        return (features * self.weight.detach()).softmax(0) > 0.3

    owner = native(body)
    owner.run(torch.randn(5, 3))
    (kernel,) = owner.backend.kernels.values()
    assert kernel.program.code.left_to_torch == []
