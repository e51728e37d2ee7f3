"""Every lowering against eager torch, and the operations that are handed back to torch."""

import math
import operator

import pytest
import torch
from torch.nn import functional

from rl_runner.native.lower import elementwise, rules
from tests.native.side_by_side import Cases, gradients

aten = torch.ops.aten
SPECIAL = [math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0, -1.0, 0.5, 1e-6, -30, 30, 100, -100]


def draw():
    holes = torch.randint(3, (5, 19)).float()
    holes[0, 0] = holes[1, 4] = holes[1, 9] = holes[3, 4] = holes[4, 18] = math.nan
    return {
        "x": torch.randn(5, 19),
        "y": torch.randn(19, 5).T,  # an argument need not be contiguous
        "row": torch.randn(40)[3:22],
        "column": torch.randn(5, 1),
        "one": torch.rand(()),
        "cube": torch.randn(3, 4, 5),
        "long": torch.randn(1100),
        "wide": torch.randn(5, 19, dtype=torch.float64),
        "ties": torch.randint(3, (5, 19)).float(),
        "holes": holes,
        "special": torch.tensor(SPECIAL)[torch.randperm(len(SPECIAL))],
        "whole": torch.randint(-9, 10, (5, 19)),
        "bytes": torch.randint(256, (5, 19), dtype=torch.uint8),
        "mask": torch.rand(5, 19) < 0.5,
        "index": torch.randint(5, (4, 7)),
    }


def unary(function):
    return lambda t: (function(t.x), function(t.special), function(t.wide.T[1::2]))


def binary(function):
    return lambda t: (
        function(t.x, t.y),
        function(t.column.T, t.x.T[::2]),
        function(t.special[:, None], t.special),
        function(t.whole, t.row),
        function(t.x, t.wide),
        function(t.bytes, t.whole),
    )


def reduction(function):
    return lambda t: (
        function(t.x, 0),
        function(t.ties.T, 0),
        function(t.holes, -1, keepdim=True),
        function(t.holes, 0),
        function(t.cube.permute(2, 0, 1)[1:], 1),
        function(t.wide[:, :1].expand(5, 3), 1),
    )


def changed(tensor, change):
    """A copy of the tensor, after `change` has written to it."""
    copy = tensor.clone()
    change(copy)
    return copy


def adam(t, rate, steps, **options):
    weights, means, squares = (
        [first.clone(), second.clone()]
        for first, second in [(t.x, t.row), (t.ties, t.row * 2), (t.x * t.x, t.row.abs())]
    )
    settings = {"beta1": 0.9, "beta2": 0.99, "weight_decay": 0.0, "eps": 1e-3} | options
    found, count = [t.x + 1, t.row - 1], t.one * 0 + steps
    flags = {"amsgrad": False, "maximize": False}
    torch._fused_adam_(
        weights, found, means, squares, [], [count] * 2, lr=rate, **settings, **flags
    )
    return (*weights, *means, *squares)


def polyak(t, weight):
    targets = [t.x.clone().T, t.row.clone()]
    for target, source in zip(targets, [t.y.T, t.x[2]], strict=True):
        target.lerp_(source, weight)
    return tuple(targets)


def losses(function, **options):
    return lambda t: tuple(
        gradients(lambda x, y, how=how: function(x, y, reduction=how, **options), t.x.T, t.y.T)
        for how in ("none", "mean", "sum")
    )


def normalised_by_given_statistics(x, t):
    return functional.batch_norm(x * 2, t.row, t.row.abs() + 1) * (x + 1)


def normalised_with_running_statistics(t):
    means, variances = t.row.clone(), t.row.abs()

    def layer(x, weight):
        return functional.batch_norm(x, means, variances, weight, weight * 2, training=True)

    return gradients(layer, t.x, t.row), means, variances


UNARY = (
    "abs exp log neg reciprocal relu sigmoid sign sgn sqrt tanh logical_not "
    "ceil floor round sin cos erf expm1 log1p rsqrt"
)
BINARY = "add sub rsub mul div maximum minimum eq ne lt le gt ge logical_and logical_or atan2"
REDUCTIONS = "sum mean amax amin argmax argmin std var std_mean var_mean any all"
ACTIVATIONS = {
    "elu": lambda x: functional.elu(x, alpha=0.7),
    "selu": functional.selu,
    "celu": lambda x: aten.elu(x, 0.7, 1.1, 1.3),
    "leaky_relu": lambda x: functional.leaky_relu(x, 0.2),
    "silu": functional.silu,
    "relu": torch.relu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "mish": functional.mish,
    "softplus": functional.softplus,
    "hardswish": functional.hardswish,
    "relu6": functional.relu6,
}


def convolution(t, convolve=torch.conv2d, channels=2):
    images = t.long[: 200 * channels].view(2, channels, 10, 10)
    filters = t.long[600:654].view(3, 2, 3, 3)
    return gradients(lambda x, w: functional.max_pool2d(convolve(x, w), 2), images, filters / 4)


def pooling(t):
    images = t.long[:400].view(2, 2, 10, 10)
    return (
        gradients(lambda x: functional.avg_pool2d(x, 3, 2, 1), images),
        gradients(lambda x: functional.adaptive_avg_pool2d(x, (2, 5)), images),
    )


LOWERED = {
    "convolution": convolution,
    "pooling": pooling,
    **{name: unary(getattr(torch, name)) for name in UNARY.split()},
    **{name: unary(function) for name, function in ACTIVATIONS.items()},
    **{name: binary(getattr(torch, name)) for name in BINARY.split()},
    **{name: reduction(getattr(torch, name)) for name in REDUCTIONS.split()},
    **{
        f"gradient of {name}": lambda t, function=function: gradients(function, t.x * 3)
        for name, function in ACTIVATIONS.items()
    },
    "max": reduction(lambda *given, **named: tuple(torch.max(*given, **named))),
    "min": reduction(lambda *given, **named: tuple(torch.min(*given, **named))),
    "gradients at ties": lambda t: (
        gradients(torch.minimum, t.ties, t.ties[0]),
        gradients(lambda x: x.amax(1), t.ties),
        gradients(lambda x: x.min(0).values, t.ties),
        gradients(lambda x: x.clamp(0, 1), t.ties),
        gradients(torch.relu, t.holes - 1),
    ),
    "abs of minus zero": lambda t: 1 / t.special.abs(),
    "numbers": lambda t: (2 - t.x, t.whole / 4, t.whole * 0.5, t.bytes + 200, t.wide * 0.1),
    "alpha": lambda t: (t.x.add(t.row, alpha=0.3), t.whole.sub(t.whole[0], alpha=2)),
    "comparing mixed types": lambda t: (
        t.whole < 0.5,
        t.whole >= t.one,
        t.x == t.x.double()[0, 0],
        t.x * 0 + 0.1 == t.wide * 0 + 0.1,
        t.x * 0 + 0.1 == 0.1,
        t.mask == t.whole,
    ),
    "truth values": lambda t: (t.mask + t.mask[0], t.mask * t.x, t.mask.sum(1), t.mask.amax(0)),
    "casts": lambda t: (
        (t.x * 9).long(),
        t.special.bool(),
        t.wide.T.float(),
        t.bytes.to(torch.int8),
        (t.whole * 5000).short(),
        t.whole.int().double(),
    ),
    "powers": lambda t: (t.x**1, t.special**2, t.whole**3, t.whole**2.0),
    "clamp": lambda t: (
        t.special.clamp(-1, 0.7),
        t.special.clamp(min=0),
        t.whole.clamp(max=2.5),
        t.x.clamp(t.column, t.row),
        t.x.clamp(t.holes - 1),
    ),
    "addcmul": lambda t: torch.addcmul(t.row, t.x, t.column, value=0.3),
    "addcdiv": lambda t: torch.addcdiv(t.row, t.x, t.column, value=-2),
    "lerp": lambda t: (t.x.lerp(t.row, 0.2), t.x.lerp(t.row, 0.8), t.x.lerp(t.y, t.column)),
    "where": lambda t: (torch.where(t.mask, t.holes, t.row), torch.where(t.mask[0], t.whole, 0.5)),
    "masked_fill": lambda t: (
        t.x.masked_fill(t.mask[0], -math.inf),
        t.x.masked_fill(t.mask, t.one),
    ),
    "constants": lambda t: (
        *(torch.zeros(3), torch.ones(2, 2), torch.full((2,), 7), torch.scalar_tensor(0.3)),
        *(torch.zeros_like(t.x.T), torch.ones_like(t.mask), torch.full_like(t.whole, 2.7)),
        *(t.x.new_zeros(2), t.wide.new_ones(()), t.x.new_empty(3).fill_(t.one)),
        *(torch.empty(2).fill_(4), torch.empty_like(t.x).zero_()),
        torch.empty_strided((5, 19), (1, 5)).copy_(t.row),
    ),
    "a literal starts afresh": lambda t: torch.tensor([1.0, 2.0]).add_(t.one),
    "in place": lambda t: (
        changed(t.x, lambda x: x.mul_(x).add_(t.row).tanh_()),
        changed(t.x, lambda x: x.T[1::3].sub_(t.column.T).clamp_(min=0)),
        changed(t.x, lambda x: x.addcmul_(x, x).lerp_(t.y, t.one)),
        changed(t.x, lambda x: x[1:3, 2:].copy_(t.whole[0, 2:])),
        changed(t.x, lambda x: x.lt_(t.y)),
        changed(t.x, lambda x: operator.setitem(x, (slice(None), 3), 2.0)),
        changed(t.x, lambda x: x.t_().unsqueeze_(0).mul_(t.column.T)),
    ),
    "a view sees later writes": lambda t: (
        lambda x: (x[1], x[1] + 0, x.mul_(2)[1] + 0, x.T.add_(1))
    )(t.x + 1),
    "an argument as it is": lambda t: (t.y, t.y, t.row.expand(2, 19), t.cube[1, :, ::2]),
    "bits of another type": lambda t: (t.x + 1).view(torch.int32).add_(1 << 23).view(torch.float32),
    "several axes": lambda t: (
        *(t.cube.sum((0, 2)), t.cube.mean((-1, 1), keepdim=True), t.cube.amax((0, 1))),
        *(t.cube.sum(), t.cube.mean(), t.cube.amin(), t.cube.std(), t.one.sum(), t.one.mean(0)),
    ),
    "whole numbers reduced": lambda t: (t.bytes.sum(1), t.whole.argmax(1), t.bytes.amin(0)),
    "a wider total": lambda t: (t.x.sum(1, dtype=torch.float64), t.whole.mean(dtype=torch.float32)),
    "correction": lambda t: (t.x.var(1, correction=0), (t.x + 1000).double().std(0, correction=2)),
    "softmax": lambda t: (
        (t.x * 100).softmax(1),
        t.cube.transpose(0, 2).softmax(0),
        t.holes.softmax(0),
        gradients(lambda x: x.softmax(1), t.x * 3),
        gradients(lambda x: x.softmax(0), t.cube.transpose(0, 2)),
    ),
    "nan_to_num": lambda t: (
        (t.x.relu() / t.mask).nan_to_num(1, 2, 3),
        t.holes.nan_to_num(0, 5, -5),
    ),
    "log_softmax": lambda t: (
        gradients(lambda x: x.log_softmax(1), t.x * 3),
        gradients(lambda x: x.log_softmax(0), t.cube.transpose(0, 2)),
        (t.x * 100).masked_fill(t.mask, -math.inf).log_softmax(-1),
        t.holes.log_softmax(0),
    ),
    "mse_loss": losses(functional.mse_loss),
    "huber_loss": losses(functional.huber_loss, delta=0.7),
    "cat": lambda t: (torch.cat([t.x, t.column, t.whole], -1), torch.cat([t.x.T, t.wide.T[::2]])),
    "stack": lambda t: (torch.stack([t.x, t.y], -1), torch.stack([t.one, t.x[1, 1], t.one])),
    "gather": lambda t: (
        gradients(lambda x: x.gather(1, t.index), t.x),
        gradients(lambda x: x.gather(-2, t.index), t.y[:, 2:11]),
        t.whole.T.gather(1, t.index.T),
    ),
    "index_select": lambda t: (
        t.x.index_select(0, t.index[:, 1]),
        t.cube.mT.index_select(1, t.index[0].int()),
    ),
    "scatter": lambda t: (
        t.x.scatter(0, t.index[:1], t.y),
        t.x.T.scatter_add(1, t.index, t.y),
        changed(t.x, lambda x: x[1:].scatter_add_(1, t.index, t.y)),
    ),
    "dot": lambda t: (t.row.dot(t.x[1]), t.long.dot(t.long), t.row[:1].dot(t.row[1:2])),
    "polyak": lambda t: (polyak(t, 0.005), polyak(t, 1.0)),
    "adam": lambda t: (adam(t, t.one, 1), adam(t, 0.01, 300)),
    "gelu": lambda t: tuple(
        gradients(lambda x, how=how: functional.gelu(x, approximate=how), t.x * 3)
        for how in ("none", "tanh")
    ),
    "waves": lambda t: (gradients(lambda x: x.sin() * x.cos(), t.x * 3), (t.x * 1e6).sin()),
    "other powers": lambda t: (
        *(t.x.abs() ** power for power in (0, 0.5, -0.5, -1, -1.5, -2, 0.3)),
        *(2**t.x, t.x.abs() ** t.row),
    ),
    "remainder": lambda t: (t.x % 0.7, t.x % t.column, t.ties % -2, t.wide % math.pi),
    "bits": lambda t: (~t.mask, ~t.whole, t.mask & t.mask[0], t.whole | 5, t.bytes ^ t.whole),
    "one bound": lambda t: (t.special.clamp_min(0), t.x.clamp_max(t.row), t.x.new_full((2,), 3)),
    "the extreme of all": lambda t: (t.x.max(), t.holes.min(), t.long.max(), t.mask.any()),
    "long rows": lambda t: (t.long.sum(), t.long.view(20, 55).amin(1), t.long.view(2, -1).var(1)),
    "cumsum": lambda t: (t.x.T.cumsum(0), t.mask.cumsum(1), t.cube.cumsum(-2)),
    "sort": lambda t: (
        gradients(lambda x: x.sort(1).values, t.x),
        *(tuple(t.holes.sort(dim=1, descending=d, stable=True)) for d in (False, True)),
        *(tuple(each.sort(dim=0, stable=True)) for each in (t.special, t.whole, t.wide)),
    ),
    "indexing": lambda t: (
        gradients(lambda x: x[t.index[0], t.index[1] - 3] + x[1:3].sum() + x[-1, 2::5].sum(), t.x),
        gradients(lambda x: x.mT[:, t.index], t.cube),
        t.x[t.index, torch.arange(2, 16, 2)],
        changed(t.x, lambda x: operator.setitem(x, t.index[0, :1], t.row)),
        aten._index_put_impl_(t.x.clone(), [t.index[0]], t.row, True),
    ),
    "one_hot": lambda t: functional.one_hot(t.index, 6),
    "embedding": lambda t: tuple(
        gradients(lambda x, at=at: functional.embedding(t.index, x, padding_idx=at), t.x)
        for at in (None, 2)
    ),
    "layer norm": lambda t: gradients(
        lambda x, w: functional.layer_norm(x, (19,), w).relu(), t.x, t.row
    ),
    "batch norm": lambda t: (
        normalised_with_running_statistics(t),
        gradients(lambda x: normalised_by_given_statistics(x, t), t.x),
    ),
    "group norm": lambda t: gradients(
        lambda x, w: functional.group_norm(x, 2, w, w * 2), t.cube, t.row[:4]
    ),
    "rms norm": lambda t: gradients(lambda x, w: functional.rms_norm(x, (19,), w), t.x, t.row),
    "dropout": lambda t: (
        gradients(lambda x: functional.dropout(x, 0.4), t.x),
        functional.dropout(t.long, 0.01),
    ),
    "a shared loop keeps the order of writes": lambda t: (
        lambda x: (x * 2, x.add_(1) * 3, x.T.exp(), x.mul_(t.y) + x[0], x)
    )(t.x + 1),
}


def beside_an_empty_tensor(t):
    first, nothing = t.x + 1, t.x.new_zeros(0)
    second = t.y * 2
    return first * second, nothing.sum()


def into(t, operation):
    out = t.x.new_empty(0)
    operation(t.x, t.y, out=out)
    return out + (t.x * 3 + t.y * 5)


def without_autograd(t):
    with torch.inference_mode():
        return t.x.std(), t.x.var(1, False), torch.max(t.x, t.y), t.x @ t.y.T


HANDED_BACK = {
    "an empty tensor": beside_an_empty_tensor,
    "no lowering": lambda t: (t.x.T.cumprod(0) + 1, t.row.atan(), t.holes.argmax()),
    "several results": lambda t: (*t.long.sort(), *t.y.topk(2)),
    "unusual options": lambda t: (
        t.whole.div(4, rounding_mode="floor"),
        t.whole % 3,
        t.x.round(decimals=1),
        t.x.scatter(1, t.index, 3.0),
        t.row.scatter(0, t.index[0, :1], t.one),
        t.x.index_select(0, t.index[0, 0]),
        t.x[:, 0].dot(t.y[:, 1]),
        torch.addmm(t.one, t.x, t.y.T, beta=0.5),
        changed(t.x[:, :5], lambda x: x.addmm_(t.x, t.y.T)),
        t.wide @ t.wide.T,
        gradients(lambda x: functional.elu_(x * 2), t.x),
    ),
    "unusual adam": lambda t: (adam(t, 0.1, 2, weight_decay=0.1), adam(t, 0.1, 2, beta1=0.0)),
    "half precision": lambda t: (t.x.bfloat16() * 3).float() + 1,
    "indexing": lambda t: (
        gradients(lambda x: x[t.index[0] % 3, :, t.index[1]], t.cube),
        changed(t.x, lambda x: operator.setitem(x, t.mask, 0.5)),
    ),
    "in place": lambda t: changed(t.x, lambda x: x.T[::2].cumsum_(1).mul_(2)),
    "a result that is given": lambda t: (into(t, torch.add), into(t, torch.hypot)),
    "writing over what is read": lambda t: (
        changed(t.x, lambda x: x[:, :-1].copy_(x[:, 1:])),
        changed(t.x, lambda x: x[:, 2::2].add_(x[:, :-2:2])),
        changed(t.x, lambda x: x[:, :18].mul_(x[:, 3:4])),
    ),
    "in place from a wider type": lambda t: (
        changed(t.x, lambda x: x.sub_(x.double() + 1e-9)) * 1e9,
        changed(t.whole, lambda x: x.logical_and_(t.x)),
        changed(t.bytes, lambda x: x.clamp_(max=t.whole + 260)),
    ),
    "numbers out of range": lambda t: (
        t.whole.masked_fill(t.mask, torch.iinfo(torch.int64).max),
        t.whole + (2**53 + 1),
        t.whole.int() + (2**32 + 1),
        t.bytes < 300,
    ),
    "random numbers": lambda t: (
        functional.dropout(t.x, 0.4),
        torch.randn_like(t.x) + torch.rand(19),
        functional.dropout(t.x, 0.2),
        torch.randperm(9) + torch.randint(5, (9,)),
    ),
    "a transposed convolution": lambda t: convolution(t, torch.conv_transpose2d, channels=3),
    "inference mode": without_autograd,
}


@pytest.fixture(scope="module")
def lowered():
    return Cases(LOWERED, draw)


@pytest.fixture(scope="module")
def handed_back():
    return Cases(HANDED_BACK, draw)


@pytest.mark.parametrize("name", LOWERED)
def test_a_lowered_operation_agrees_with_torch(lowered, name):
    lowered.check(name, atol=2e-5 if "norm" in name or name == "convolution" else 2e-6)


def test_the_cases_reach_every_lowering_and_none_is_left_to_torch(lowered):
    known = {*elementwise._EXPRESSIONS, *elementwise._COMPARISONS, *elementwise._OF_FLOATS}
    reached = {call.name for call in lowered.graph.calls}
    # The embedding's gradient decomposes into the one exception.
    assert {*known, *rules.RULES} - reached == {"_unsafe_index_put"}
    assert lowered.code.left_to_torch == []


@pytest.mark.parametrize("name", HANDED_BACK)
def test_an_operation_that_is_handed_back_agrees_with_torch(handed_back, name):
    handed_back.check(name, atol=2e-5)


def test_our_own_float_functions_are_right_to_a_few_roundings():
    def spread():
        sizes = torch.logspace(-20, math.log10(70), 4000) * (1 - torch.rand(4000) / 100)
        return {"x": torch.cat([sizes, -sizes])}

    functions = {"exp": torch.exp, "tanh": torch.tanh, "sigmoid": torch.sigmoid}
    functions |= {"elu": functional.elu, "sin": torch.sin, "cos": torch.cos, "erf": torch.erf}
    functions |= {"log": torch.log, "log1p": torch.log1p, "expm1": torch.expm1}
    cases = Cases({name: lambda t, f=f: f(t.x) for name, f in functions.items()}, spread)
    cases.expect_elu_by_expm1()
    for name in functions:
        cases.check(name, rtol=6e-7, atol=0)


def test_an_empty_tensor_does_not_make_others_share_memory():
    Cases({"case": beside_an_empty_tensor}, draw).check("case")


@pytest.mark.parametrize("wrong", [-1, 3, 2**40])
@pytest.mark.parametrize(
    "case",
    [lambda t: t.x.gather(0, t.index), lambda t: t.x.scatter_add(0, t.index, t.x)],
    ids=["gather", "scatter_add"],
)
def test_an_index_out_of_range_is_an_error_once(case, wrong):
    indices = iter([[0, 1], [2, wrong], [0, 1], [2, 2]])

    def tensors():
        return {"x": torch.randn(3), "index": torch.tensor(next(indices))}

    with pytest.raises(IndexError, match="compiled kernel"):
        Cases({"case": case}, tensors, draws=1)
    Cases({"case": case}, tensors, draws=1).check("case")
