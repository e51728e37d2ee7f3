"""What a rehearsal shows of a user's weights: which of them learn, and which a checkpoint holds."""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from rl_runner.algorithms.base import Algorithm
from rl_runner.core.randomness import Stream, seeded_globals
from rl_runner.training.weights import Inventory, held_by, held_by_algorithm, is_weight

_DIFFERENTIATING = (torch.autograd.grad, torch.autograd.backward, Tensor.backward)
_MARK = 0.0123  # a value that no weight starts with
_HOW_TO_HOLD = (
    "Make layers in `__init__`, and keep several in an nn.ModuleList or nn.ModuleDict, never in a "
    "plain list or dict."
)


class WeightAudit(TorchFunctionMode):
    """While it is entered, it follows the gradient of every loss back to the weights."""

    def __init__(self, algorithm: Algorithm) -> None:
        super().__init__()
        self.algorithm = algorithm
        # Each dict is by id, and keeps its tensors alive so that no id is used twice.
        self.names: dict[int, tuple[Tensor, str]] = {}
        self.reached: dict[int, Tensor] = {}
        self.stepped: set[int] = set()
        self.originals: dict[int, list[int]] = {}
        """The other weights that one was equal to. A target network starts as such a copy."""
        held = held_by_algorithm(algorithm, with_policy=True)
        self.first = {id(t): (t, t.detach().clone()) for t in held.values() if torch.is_tensor(t)}
        self.take_stock(held)
        for weight, _ in self.names.values():
            self._note_originals(weight)

    def take_stock(self, held: dict[str, Tensor] | None = None) -> None:
        self.now = Inventory(self.algorithm)
        for name, weight in (held or self.now.own | self.now.acting).items():
            if is_weight(weight):
                self.names.setdefault(id(weight), (weight, name))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _DIFFERENTIATING:
            self._follow(args[0], args[1] if func is torch.autograd.grad else None)
        return func(*args, **kwargs or {})

    def has_seen_every_optimizer(self) -> bool:
        return all(any(map(self._learns, weights)) for weights in self.now.optimizers)

    def find_untrained(self, is_complete: bool) -> str | None:
        """Without `is_complete`, the rehearsal may have ended before an optimiser's first step."""
        idle = [
            weight
            for key, weight in self.reached.items()
            if not self._learns(weight) and (is_complete or key not in self.now.optimized)
        ]
        if (weight := next(iter(self._other_than_copies(idle)), None)) is not None:
            return self._why_untrained(weight)
        acting = [weight for weight in self.now.acting.values() if weight.requires_grad]
        is_fixed = not any(map(self._learns, acting)) and self._other_than_copies(acting)
        if is_complete and is_fixed and self.now.optimizers:
            return (
                "No update changes the network that `build` returns, which is the one that is "
                "evaluated. Return the network that learns, and see that its loss has a gradient "
                "and goes to `minimize`."
            )
        return None

    def find_unsaved(self, build_another: Callable[[], Algorithm]) -> str | None:
        """By saving, and loading into an algorithm that started from other random numbers."""
        algorithm, lasting = self.algorithm, held_by_algorithm(self.algorithm, with_policy=True)
        moving = {n: w for n, w in lasting.items() if is_weight(w) and self._learns(w)}
        for key in (self.now.optimized & self.reached.keys()) - set(map(id, lasting.values())):
            return (
                f"An optimiser trains a weight of the shape {list(self.reached[key].shape)} that "
                "no checkpoint would hold. Make its network in `build`, as an attribute."
            )
        for weight in moving.values():
            weight.detach().fill_(_MARK)
        acting, actions = deepcopy(_acts_with(algorithm))
        policy, state = deepcopy((algorithm.policy.state_dict(), algorithm.state_dict()))
        self.put_back()
        other = build_another()
        try:
            other.policy.load_state_dict(policy)
        except RuntimeError:
            return (
                "The network that acts gains or reshapes weights in the course of a run, so no "
                "checkpoint of it would load. Give it its final form in `build`."
            )
        loaded, actions_after = _acts_with(other)
        if name := next((n for n in acting if not _are_equal(acting[n], loaded.get(n))), None):
            return (
                f"{name} shapes the actions, and a saved policy would not hold it. {_HOW_TO_HOLD} "
                "Keep a fixed tensor with `register_buffer`."
            )
        if actions is not None and not _are_equal(actions, actions_after):
            return (
                "The network that acts gives other actions once it is saved and loaded. Keep each "
                "value of it that is drawn or changed, such as a scale, with `register_buffer`."
            )
        other.load_state_dict(other.state_dict() | state)
        loaded = held_by_algorithm(other, with_policy=True)
        for name, weight in moving.items():
            if not _are_equal(torch.full_like(weight, _MARK), loaded.get(name)):
                return (
                    f"{name} changes in training, and a resume would not get it back. Make its "
                    "network in `build`, as an attribute without a leading underscore, or as a "
                    "part of one. Within a module, keep several in an nn.ModuleList."
                )
        return None

    def put_back(self) -> None:
        """A network may be shared with the real run, as a pretrained one in a global is."""
        for tensor, value in self.first.values():
            if not _are_equal(value, tensor) and tensor.shape == value.shape:
                tensor.detach().copy_(value)
            if is_weight(tensor):
                tensor.grad = None

    def _follow(self, losses: Any, asked: Any) -> None:
        """`asked` are those whose gradients are wanted. None is for all, as in `backward`."""
        if asked is None:
            wanted = self.now.optimized
        elif any(map(self._is_weight, _listed(asked))):
            wanted = set(map(id, _listed(asked)))
        else:  # a gradient by the inputs, as for a penalty
            return
        for weight in filter(self._is_weight, _leaves_behind(_listed(losses))):
            if id(weight) in wanted:
                self.stepped.add(id(weight))
            elif id(weight) not in self.reached:
                self._note_originals(weight)
            self.reached[id(weight)] = weight

    def _is_weight(self, leaf: Tensor) -> bool:
        return isinstance(leaf, nn.Parameter) or id(leaf) in self.names

    def _note_originals(self, weight: Tensor) -> None:
        others = (other for other, _ in self.names.values() if other is not weight)
        equal = [id(other) for other in others if _are_equal(weight, other)]
        self.originals.setdefault(id(weight), []).extend(equal)

    def _learns(self, weight: Tensor) -> bool:
        """By a gradient, or as a target does. On blank data a gradient may be 0."""
        first = self.first.get(id(weight))
        return id(weight) in self.stepped or (first is not None and not _are_equal(*first))

    def _other_than_copies(self, weights: Sequence[Tensor]) -> Sequence[Tensor]:
        """A target may move too seldom for a rehearsal to see it."""
        copies = [w for w in weights if self.stepped.intersection(self.originals.get(id(w), ()))]
        if all(len(weight.unique()) == 1 for weight in copies):  # as zeros, equal by chance
            return weights
        return [weight for weight in weights if not any(weight is copy for copy in copies)]

    def _why_untrained(self, weight: Tensor) -> str:
        if id(weight) not in self.names:
            return (
                f"A loss depends on a weight of the shape {list(weight.shape)} that no network "
                f"holds, so it would be neither trained nor saved. {_HOW_TO_HOLD}"
            )
        name = self.names[id(weight)][1]
        if id(weight) in self.now.optimized:
            return (
                f"A loss depends on {name}, and its optimiser is never given such a loss, so it "
                "would not learn. Pass one to that optimiser, or `detach` the value in this loss."
            )
        if "[" in name:
            return (
                f"A loss depends on {name}, and no optimiser trains it. {_HOW_TO_HOLD} If it is "
                "to stay as it is, call requires_grad_(False) on it."
            )
        return (
            f"A loss depends on {name}, and no optimiser trains it. Give it one, as with "
            "`self.build_optimizer(network)` once the network is complete, or if it is to stay "
            "as it is, call requires_grad_(False) on it."
        )


def _listed(tensors: Any) -> list[Any]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def _leaves_behind(losses: list[Tensor]) -> Iterator[Tensor]:
    pending, seen = [getattr(loss, "grad_fn", None) for loss in losses], {None}
    while pending:
        node: Any = pending.pop()
        if node not in seen:
            seen.add(node)
            pending += [following for following, _ in node.next_functions]
            if hasattr(node, "variable"):
                yield node.variable


class _Operands(TorchFunctionMode):
    """Notes where the tensors and arrays lie that torch is given."""

    def __init__(self) -> None:
        super().__init__()
        self.addresses: set[int] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for given in (*args, *(kwargs or {}).values()):
            self.addresses.update(map(_address, given if type(given) in (list, tuple) else [given]))
        return func(*args, **kwargs or {})


def _address(value: Any) -> int:
    if isinstance(value, np.ndarray):
        return value.ctypes.data
    if isinstance(value, Tensor):
        return value.data_ptr() if value.layout == torch.strided else id(value)
    return 0


def _acts_with(algorithm: Algorithm) -> tuple[dict[str, Any], np.ndarray | None]:
    """The lasting tensors and arrays behind an evaluation's actions, and those if they repeat."""
    policy, rows = algorithm.policy, algorithm.observation_layout.lowest(2)
    stream = Stream(0, "audit", algorithm.device)
    with policy.frozen(), seeded_globals(0, "audit"):
        first, _ = policy.choose(rows, policy.first_state(2), stream)  # which fills any caches
        held = held_by({"policy.network": policy.network})
        with _Operands() as operands:
            second, _ = policy.choose(rows, policy.first_state(2), stream)
    used = operands.addresses - {0}
    found = {name: value for name, value in held.items() if _address(value) in used}
    found = {n: v.detach() if isinstance(v, Tensor) else v for n, v in found.items()}
    return found, second if _are_equal(first, second) else None


def _are_equal(one: Any, other: Any) -> bool:
    if isinstance(one, np.ndarray):
        return isinstance(other, np.ndarray) and one.tobytes() == other.tobytes()
    kinds = [(t.shape, t.dtype, t.device) if isinstance(t, Tensor) else None for t in (one, other)]
    return kinds[0] == kinds[1] and torch.allclose(
        one.detach().to_dense(), other.detach().to_dense(), rtol=0, atol=0, equal_nan=True
    )
