"""The whole policy as a file that runs without this package."""

import io
import logging
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr
from copy import deepcopy
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium.spaces import Box, MultiDiscrete
from torch import Tensor, nn
from torch.export import ExportedProgram

from rl_runner.algorithms.base import Algorithm
from rl_runner.core.batches import Inputs
from rl_runner.core.randomness import Stream
from rl_runner.core.tensors import (
    cast_tensor,
    from_leaves,
    leaves_of,
    to_array,
    to_tensors,
    torch_dtype,
)
from rl_runner.deploy.c.function import Arguments, Part, function_in_c
from rl_runner.deploy.c.header import Names, header_text, require_fitting_names
from rl_runner.deploy.c.trial import find_c_compiler, run_header
from rl_runner.errors import InputError, RunError
from rl_runner.models.q_networks import MLPQNetwork
from rl_runner.spaces import ActionLayout, Leaf
from rl_runner.storage.atomic import atomic_writer
from rl_runner.storage.paths import make_folder
from rl_runner.system.imports import require_extra

CHECKED_OBSERVATIONS = 100
ONNX_OPSET = 18
_WIDEST_BOUNDS = 1e4

Runner = Callable[[list[np.ndarray]], list[np.ndarray]]


class Port(NamedTuple):
    """An input or an output of the file. Its shape is without the batch axis."""

    name: str
    dtype: Any
    shape: tuple[int, ...]


def ports_of(algorithm: Algorithm) -> tuple[list[Port], list[Port]]:
    actions, leaves = algorithm.action_layout, algorithm.observation_layout.leaves
    given = compress(leaves, _are_inputs(algorithm))
    inputs = [Port(leaf.name, leaf.space.dtype, leaf.space.shape) for leaf in given]
    outputs = [Port(p.name, p.env_dtype, p.env_shape) for p in actions.parts or [actions]]
    if (state := algorithm.policy.first_state(1)) is not None:
        inputs.append(Port("state", state.dtype, state.shape[1:]))
        outputs.append(Port("next_state", state.dtype, state.shape[1:]))
    return inputs, outputs


def _are_inputs(algorithm: Algorithm) -> list[bool]:
    """For each leaf. What is only for critics is none."""
    critics = algorithm.preprocessor.for_critics
    hidden = () if critics is None else critics.vector_positions
    return [place not in hidden for place in range(len(algorithm.observation_layout.leaves))]


class _Exported(nn.Module):
    """Takes one input for each leaf, in the space's own dtype, and then the state if it has one."""

    def __init__(self, algorithm: Algorithm) -> None:
        super().__init__()
        self.policy = deepcopy(algorithm.policy).requires_grad_(False)
        leaves = zip(algorithm.observation_layout.leaves, _are_inputs(algorithm), strict=True)
        self.kinds = [(torch_dtype(each.dtype), each.space.shape, given) for each, given in leaves]

    def forward(self, *observation: Tensor) -> Any:
        inputs, count = iter(observation), observation[0].shape[0]
        leaves = [
            next(inputs).to(dtype) if is_given else torch.zeros(count, *shape, dtype=dtype)
            for dtype, shape, is_given in self.kinds
        ]
        actions, state = self.policy.act(from_leaves(leaves), *inputs)
        outputs = self.policy.action_layout.split(actions, cast_tensor)
        return from_leaves(outputs if state is None else [*outputs, state])


class _Trial(NamedTuple):
    """Random observations and the agent's answers: a batch for each input and each output."""

    inputs: list[np.ndarray]
    expected: list[np.ndarray]
    tied: np.ndarray

    def require(self, outputs: list[np.ndarray]) -> None:
        for found, wanted in zip(outputs, self.expected, strict=True):
            _require_agreement(found, wanted, self.tied)


def export_policy(
    algorithm: Algorithm, folder: Path, export_format: object, names: Names = ((), ())
) -> Path:
    """Write folder/policy.onnx, .pt2 or .h, once the file has given the agent's own actions.

    A header cannot be tried if `find_c_compiler` finds none. Only a header has a place for `names`:
    one for each number of the flat observation and of the flat action, or for either none.
    """
    if not algorithm.learns:
        raise InputError("This run is of a controller or of random play, and has no network.")
    if export_format not in ("onnx", "pt2", "c"):
        raise InputError(f"export_format must be onnx, pt2 or c, not {export_format!r}.")
    if export_format == "onnx":
        require_extra("onnx", "Export to ONNX", "onnx", "onnxscript", "onnxruntime")
    if export_format == "c":
        name, contents = "policy.h", _as_header(algorithm, names).encode("ascii")
    else:
        name, contents = f"policy.{export_format}", _as_program(algorithm, str(export_format))
    path = make_folder(folder, "run_dir") / name
    with atomic_writer(path) as file:
        file.write(contents)
    return path


def _trial_of(algorithm: Algorithm) -> _Trial:
    layout = algorithm.observation_layout
    inputs = [_samples(leaf, seed) for seed, leaf in enumerate(layout.leaves)]
    _make_half_familiar(inputs, algorithm)
    if layout.is_masked:  # each part must allow something
        chosen = ActionLayout(MultiDiscrete(counts := list(algorithm.action_layout.counts)))
        allowed = chosen.random(np.random.default_rng(0), CHECKED_OBSERVATIONS)
        *_, masks = inputs
        np.put_along_axis(masks, allowed + np.cumsum([0, *counts[:-1]]), True, axis=1)
    rows = layout.rows_of(list(map(Leaf.stack, layout.leaves, inputs)))
    inputs = list(compress(inputs, _are_inputs(algorithm)))
    if (state := algorithm.policy.first_state(len(rows))) is not None:
        state[:] = np.random.default_rng(0).uniform(-1, 1, state.shape)
        inputs.append(state)
    with algorithm.policy.frozen():
        chosen_actions, state = algorithm.policy.choose(rows, state, Stream(0, "export"))
        expected = algorithm.action_layout.split(chosen_actions) + [state] * (state is not None)
        return _Trial(inputs, expected, _tied_rows(algorithm, rows))


def _as_program(algorithm: Algorithm, export_format: str) -> bytes:
    trial = _trial_of(algorithm)
    with tempfile.TemporaryDirectory() as scratch, _quietly():
        file, inputs = Path(scratch, f"policy.{export_format}"), trial.inputs
        try:
            run = _write(algorithm, [torch.tensor(leaf[:2]) for leaf in inputs], file)
            # Neither batch has the traced size.
            actions = [run([leaf[part] for leaf in inputs]) for part in (slice(1), slice(1, None))]
        except Exception as error:  # the exporters share no class, and each error runs to pages
            raise RunError(
                f"the policy cannot be exported as {export_format}. A network of your own must "
                "take any batch size, and not branch on its tensors' values. The exporter says:\n"
                f"{_gist(error)}"
            ) from error
        trial.require([np.concatenate(batches) for batches in zip(*actions, strict=True)])
        return file.read_bytes()


def _arguments_in_c(algorithm: Algorithm) -> Arguments:
    layout, actions = algorithm.observation_layout, algorithm.action_layout
    seen = [Part(leaf.name, leaf.space) for leaf in compress(layout.leaves, _are_inputs(algorithm))]
    mask_size = seen.pop().size if layout.is_masked else 0
    state = algorithm.policy.first_state(1)
    parts = [Part(part.name, part.space) for part in actions.parts or [actions]]
    return Arguments(seen, parts, mask_size, 0 if state is None else state.size)


def _as_header(algorithm: Algorithm, names: Names) -> str:
    require_fitting_names(names, arguments := _arguments_in_c(algorithm))
    for name, weight in algorithm.policy.named_parameters():
        if not weight.isfinite().all():
            raise RunError(f"the policy cannot be exported, since its {name} is not finite.")
    trial = _trial_of(algorithm)
    if not all(np.isfinite(rows).all() for rows in trial.expected):
        raise RunError("the policy cannot be exported, since its actions are not all finite.")
    inputs, outputs = arguments.rows_of(trial.inputs, trial.expected)
    code = function_in_c(_Exported(algorithm).cpu().eval(), arguments, inputs)
    compiler = find_c_compiler()
    text = header_text(code, arguments, names, (inputs, outputs), trial.tied, bool(compiler))
    if compiler:
        (action, *state), passes_its_test = run_header(compiler, text, arguments, inputs)
        ends = np.cumsum([part.size for part in arguments.action[:-1]], dtype=int)
        pairs = zip([*np.hsplit(action, ends), *state], trial.expected, strict=True)
        trial.require([found.reshape(rows.shape).astype(rows.dtype) for found, rows in pairs])
        if not passes_its_test:
            raise RunError("the exported policy fails its self-test, so it was not kept.")
    return text


def _make_half_familiar(inputs: list[np.ndarray], algorithm: Algorithm) -> None:
    """Every other row gets values like those of training, which normalisation does not clip."""
    preprocessor, start = algorithm.preprocessor, 0
    if (moments := preprocessor.moments) is None:
        return
    noise = np.random.default_rng(0).standard_normal((len(inputs[0][::2]), len(moments.mean)))
    familiar = to_array(moments.mean) + noise * to_array(moments.spread())
    for place in preprocessor.vector_positions:
        leaf, rows = algorithm.observation_layout.leaves[place], inputs[place][::2]
        if leaf.has_units:
            own = familiar[:, start : start + leaf.vector_size].reshape(rows.shape)
            rows[:] = own.clip(leaf.space.low, leaf.space.high)
        start += leaf.vector_size


def _samples(leaf: Leaf, seed: int) -> np.ndarray:
    space: Any = deepcopy(leaf.space)
    if isinstance(space, Box) and space.dtype.kind != "b":
        # Bounds such as float32's largest number mean "none", and values near them overflow.
        low, high = space.low.astype(float), space.high.astype(float)
        middle, is_wide = np.clip(0, low, high), high / 2 - low / 2 > _WIDEST_BOUNDS / 2
        low = np.where(is_wide, np.maximum(low, middle - 3), low).astype(space.dtype)
        high = np.where(is_wide, np.minimum(high, middle + 3), high).astype(space.dtype)
        space = Box(low, high, dtype=space.dtype)
    space.seed(seed)
    return np.array([space.sample() for _ in range(CHECKED_OBSERVATIONS)], space.dtype)


def _trace(algorithm: Algorithm, example: list[Tensor], shapes: Any) -> ExportedProgram:
    """With only the tensors that acting reads: no target network, critic or noise scale."""
    module = _Exported(algorithm).eval()
    program = torch.export.export(module, tuple(example), dynamic_shapes=shapes, strict=False)
    signature = program.graph_signature
    stored = {**signature.inputs_to_parameters, **signature.inputs_to_buffers}
    tensors: dict[str, Tensor] = dict(module.named_parameters(remove_duplicate=False))
    tensors |= dict(module.named_buffers(remove_duplicate=False))
    read = {
        id(tensors.get(stored[node.name]))
        for node in program.graph.nodes
        if node.name in stored and node.users
    }
    for name, tensor in tensors.items():
        if id(tensor) not in read:  # a plain attribute is not stored, and still has its shape
            owner, _, attribute = name.rpartition(".")
            holder = module.get_submodule(owner)
            if attribute not in vars(holder):
                delattr(holder, attribute)
                setattr(holder, attribute, tensor.detach())
    program = torch.export.export(module, tuple(example), dynamic_shapes=shapes, strict=False)
    for part in program.graph_module.modules():
        for node in part.graph.nodes if isinstance(part, torch.fx.GraphModule) else ():
            _forget_source(node.meta)
    return program


def _forget_source(notes: dict[str, Any]) -> None:
    """The exporters note which line made each node, with its file's path on this machine."""
    for key in [key for key in notes if key.endswith("stack_trace")]:
        del notes[key]


def _write(algorithm: Algorithm, example: list[Tensor], path: Path) -> Runner:
    """Returns what runs the file that it wrote."""
    batch = torch.export.Dim("batch", max=2**40)  # torch 2.7 cannot slice an unbounded one
    shapes = (tuple({0: batch} for _ in example),)
    program = _trace(algorithm, example, shapes)
    if path.suffix == ".pt2":
        torch.export.save(program, path)
        module = torch.export.load(path).module()
        return lambda leaves: [
            out.detach().numpy() for out in leaves_of(module(*map(torch.tensor, leaves)))
        ]

    import onnxruntime
    from onnxscript.ir import traversal

    names, output_names = ([port.name for port in ports] for ports in ports_of(algorithm))
    converted: Any = torch.onnx.export(
        program,
        input_names=names,
        output_names=output_names,
        dynamic_shapes=shapes,
        opset_version=ONNX_OPSET,
        dynamo=True,
        verbose=False,
    )
    for node in traversal.RecursiveGraphIterator(converted.model.graph):
        _forget_source(node.metadata_props)
    converted.save(path, external_data=False)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda leaves: session.run(None, dict(zip(names, leaves, strict=True)))


@torch.no_grad()
def _tied_rows(algorithm: Algorithm, rows: np.ndarray) -> np.ndarray:
    """Where the best Q-values differ only by rounding, as they do at the end of Rainbow's range."""
    network = algorithm.policy.network
    if not isinstance(network, MLPQNetwork):
        return np.zeros(len(rows), bool)
    values = network(observations := algorithm.prepare(to_tensors(rows, algorithm.device)))
    if network.is_masked:
        values = values.masked_fill(~Inputs.of(observations, True).mask, -torch.inf)
    is_best = torch.isclose(values, values.amax(dim=1, keepdim=True), rtol=2e-6, atol=0)
    return to_array(is_best.sum(dim=1) > 1)


def _require_agreement(actions: np.ndarray, expected: np.ndarray, tied: np.ndarray) -> None:
    agrees = (actions.shape, actions.dtype) == (expected.shape, expected.dtype)
    if agrees:
        scale = max(float(np.abs(expected.astype(float)).max()), 1.0)
        wrong = ~np.isclose(
            actions.astype(float), expected.astype(float), rtol=0, atol=1e-4 * scale
        )
        # Rounding can tip a choice between two actions of all but equal value.
        allowed = 0 if expected.dtype.kind == "f" else 1
        agrees = (wrong.reshape(len(wrong), -1).any(axis=1) & ~tied).sum() <= allowed
    if not agrees:
        raise RunError("the exported policy does not give the agent's actions, so it was not kept.")


def _gist(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    return f"{type(error).__name__}: " + str(error).strip().partition("\n")[0]


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporters warn at length about their own internals, and print a graph that fails."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(), redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)
