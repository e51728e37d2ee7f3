"""Kernels with state: what tracing must keep, and what it must refuse."""

import random
import re
from itertools import count

import numpy as np
import pytest
import torch
from torch import nn

from rl_runner.algorithms.kernels import kernel
from rl_runner.core.randomness import seeded_globals
from rl_runner.native.guards import python_reads
from rl_runner.native.lower import elementwise
from rl_runner.native.runtime.backends import NativeBackend, RehearsalBackend
from rl_runner.native.runtime.compiler import find_compiler
from rl_runner.native.runtime.program import Program
from rl_runner.native.runtime.routines import Routine

pytestmark = pytest.mark.usefixtures("unoptimised")


class Owner:
    clock_attributes = ("env_steps",)

    def __init__(self, body, backend=None):
        self.body, self.backend = body, backend
        self.total, self.count, self.history = torch.zeros(3), 0, []
        self.norm = nn.BatchNorm1d(3).requires_grad_(False)
        self.draws, self.ticks, self.array = np.random.default_rng(0), count(), np.zeros(2)
        self.weight = torch.ones(3, requires_grad=True)
        self.generator = torch.Generator().manual_seed(0)

    @kernel
    def run(self, *arguments):
        return self.body(self, *arguments)

    @kernel
    def add(self, x):
        self.total += x.sum(0)


def native(body):
    return Owner(body, NativeBackend(find_compiler()))


def stateful(self, x):
    self.add(self.norm(x))
    noise = torch.rand(3, generator=self.generator) + torch.rand(3)
    return {"before": self.total + noise, "after": self.total.mul_(0.5).clone(), "nothing": None}


def test_state_and_generators_move_once_a_call_whatever_the_shapes():
    def history(owner):
        with torch.random.fork_rng():
            torch.manual_seed(0)
            results = [owner.run(torch.randn(rows, 3)) for rows in (4, 4, 6, 4)]
        return results, owner.total, owner.norm.state_dict()

    owner = native(stateful)
    torch.testing.assert_close(history(owner), history(Owner(stateful)))
    assert len(owner.backend.kernels) == 2


def test_a_result_is_not_changed_by_later_calls():
    owner = native(lambda self, x: self.total.add_(x))
    results = [owner.run(torch.ones(3)) for _ in range(3)]
    assert [result[0] for result in results] == [1, 2, 3]


def test_a_call_leaves_denormal_numbers_on():
    native(lambda self, x: self.total.add_(x)).run(torch.ones(3))
    assert np.float32(1e-38) / np.float32(4) > 0


def test_a_rehearsal_changes_no_state_and_accepts_literals():
    def body(self, x):
        return stateful(self, x)["before"] * torch.tensor([1.0, torch.nan, 3.0])

    owner, untouched = Owner(body, RehearsalBackend(find_compiler())), Owner(body)
    for _ in range(3):
        owner.run(torch.randn(4, 3))
    assert len(owner.backend.codes) == 1
    assert not owner.total.any()
    torch.testing.assert_close(owner.norm.state_dict(), untouched.norm.state_dict())
    assert owner.generator.get_state().equal(untouched.generator.get_state())


def now_and_then(self, x):
    self.count += 1
    return x if self.count % 100 else -x


def rewound(self, x):
    with torch.random.fork_rng(devices=[]):
        return x * torch.rand(3)


UNTRACEABLE = {
    "item": (lambda self, x: x * x[0].item(), "reads a tensor's value"),
    "if": (lambda self, x: x if x[0] > 0 else -x, "reads a tensor's value"),
    "equal": (lambda self, x: x if x.equal(self.total) else -x, "reads a tensor's value"),
    "numpy": (lambda self, x: torch.from_numpy(x.numpy() + 1), "numpy"),
    "a NumPy function": (lambda self, x: torch.tensor(np.asarray(x)), "__array__"),
    "tolist": (lambda self, x: x * x.tolist()[0], "tolist"),
    "mask": (lambda self, x: x[x > 0].sum(), "no fixed shape"),
    "nonzero": (lambda self, x: x.nonzero().sum(), "no fixed shape"),
    "a tensor from tensors": (lambda self, x: torch.tensor([[x.sum(), 1]]), "list of numbers"),
    "new_tensor": (lambda self, x: x.new_tensor([x.sum()]), "list of numbers"),
    "an old constructor": (lambda self, x: torch.FloatTensor([x.sum()]), "__float__"),
    "a list as an index": (lambda self, x: x[None][:, [x.argmax(), 0]], "list of numbers"),
    "tensor_split": (lambda self, x: x.tensor_split(x.argmax()[None]), "list of numbers"),
    "a changed argument": (lambda self, x: x[1:].relu_(), "its arguments in place"),
    "a number returned": (lambda self, x: (x, 1.5), "float, not a tensor"),
    "half precision returned": (lambda self, x: x.half(), "no C\\+\\+ type"),
    "a counter": (now_and_then, "changes self.count"),
    "a tensor kept": (lambda self, x: setattr(self, "last", x + 1), "changes self.last"),
    "a list that grows": (lambda self, x: self.history.append(x + 1), "changes self.history"),
    "a buffer replaced": (lambda self, x: setattr(self.norm, "running_var", x), "running_var"),
    "data replaced": (lambda self, x: setattr(self.total, "data", x + 1), "`.data`"),
    "Python's generator": (lambda self, x: x * random.random(), "calls random.Random.random"),
    "NumPy's generator": (lambda self, x: x + torch.tensor(np.random.rand(3)), "of numpy"),
    "a generator of its own": (lambda self, x: x * self.draws.random(), "changes self.draws"),
    "an iterator": (lambda self, x: x * next(self.ticks), "self.ticks, which is an iterator"),
    "an array that it changes": (
        lambda self, x: x * float(self.array.__iadd__(1).sum()),
        "self.array",
    ),
    "a counter moved between calls": (lambda self, x: x * self.turn, "reads self.turn"),
    "a lazy conjugate": (lambda self, x: torch.complex(x, x).conj().imag * 1, "conjugates"),
    "a generator set back": (rewound, "state of torch's generator"),
    "a gradient let out": (lambda self, x: x * self.weight, "`detach` is needed"),
    "a gradient left behind": (lambda self, x: self.weight.sum().backward(), "self.weight.grad"),
}


@pytest.mark.parametrize(("body", "reason"), UNTRACEABLE.values(), ids=UNTRACEABLE)
def test_what_native_code_would_get_wrong_runs_eagerly_with_the_reason(body, reason):
    def history(owner):
        with seeded_globals(0, "test"):
            results = [owner.run(torch.tensor([1.0, -2.0, 3.0])) for owner.turn in range(8)]
        return results, owner.total, owner.count, len(owner.history), owner.weight.grad

    owner = Owner(body, backend := RehearsalBackend(find_compiler()))
    torch.testing.assert_close(history(owner), history(Owner(body)), rtol=0, atol=0)
    assert owner.backend is None
    assert re.match(f"Owner.run cannot be traced: .*{reason}", backend.obstacle)


@pytest.mark.parametrize("unit", ["env", "no"])
def test_a_counter_that_is_read_by_a_computed_name_is_never_frozen(unit):
    owner = native(lambda self, x: x * getattr(self, f"{unit}_steps"))
    owner.no_steps, owner.ticks = 7, None  # a computed name could lead to that iterator
    found = [owner.run(torch.ones(1)).item() for owner.env_steps in range(6)]
    assert found == ([0, 1, 2, 3, 4, 5] if unit == "env" else [7] * 6)
    assert (owner.backend is None, owner.env_steps) == (unit == "env", 5)


@pytest.mark.parametrize("is_marked", [True, False])
def test_a_routine_is_whole_unless_a_users_method_runs_outside_every_kernel(is_marked, capsys):
    class Talking(Owner):
        device = torch.device("cpu")

        def any_name(self, x):
            print("called")
            return self.run(x)

    if is_marked:
        Talking.any_name = kernel(Talking.any_name)
    owner, notes = Talking(lambda self, x: x * 2, NativeBackend(find_compiler())), []
    owner.backend.note = notes.append
    routine = Routine("Doubling", owner, Talking.any_name)
    assert [routine(np.full(3, n, np.float32))[0] for n in range(5)] == [0, 2, 4, 6, 8]
    assert (routine.is_apart, len(owner.backend.kernels)) == (not is_marked, not is_marked)
    if not is_marked:
        assert capsys.readouterr().out == "called\n" * 5
        assert "any_name is a method of your own, without @kernel" in notes[0]


def test_a_kernel_that_differs_from_eager_is_never_used(monkeypatch):
    def body(self, x):
        return self.total.add_((x * self.weight.detach()).exp()).clone()

    monkeypatch.setitem(elementwise._EXPRESSIONS, "exp", "1.01f * exponential({self})")
    owner = native(body)
    backend = owner.backend
    assert owner.run(torch.zeros(3)).tolist() == owner.total.tolist() == [1, 1, 1]
    assert "other numbers than torch" in backend.obstacle


@pytest.mark.parametrize("place", [0, 77_777, -1])
def test_one_wrong_number_in_a_large_state_is_found(place, monkeypatch):
    owner = native(lambda self, x: self.large.add_(x[0])[:3] * 1)
    owner.large, backend, call = torch.zeros(2**19 + 3), owner.backend, Program.__call__

    def spoiled(program, inputs):
        outputs = call(program, inputs)
        owner.large[place] += 10
        return outputs

    monkeypatch.setattr(Program, "__call__", spoiled)
    owner.run(torch.ones(3))
    assert "other numbers than torch" in backend.obstacle
    assert owner.large.unique().tolist() == [1]


def test_a_change_that_no_guard_can_see_is_found_by_a_later_comparison(tmp_path, monkeypatch):
    monkeypatch.setattr(python_reads, "impure_function", lambda function: None)
    (file := tmp_path / "weight").write_text("1")
    owner = native(lambda self, x: x * float(file.read_text()))
    backend = owner.backend
    assert [owner.run(torch.ones(3))[0] for _ in range(3)] == [1] * 3
    file.write_text("2")
    assert [owner.run(torch.ones(3))[0] for _ in range(20)][-1] == 2
    assert "other numbers than torch" in backend.obstacle


def test_a_choice_that_rounding_tips_is_no_fault():
    """Summed in another order, these two differ in their last bits."""
    owner = native(lambda self, x: torch.stack([x.sum(1), x.flip(1).sum(1)]).argmax(0))
    owner.run(torch.randn(64, 1000, generator=torch.Generator().manual_seed(0)))
    assert owner.backend.obstacle is None
