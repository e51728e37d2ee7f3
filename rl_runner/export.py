"""The whole policy as a file that runs without this package."""

import logging
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from rl_runner.algorithms.base import Algorithm
from rl_runner.errors import InputError, RunError
from rl_runner.imports import require_extra
from rl_runner.randomness import Stream
from rl_runner.runs.atomic import atomic_writer
from rl_runner.runs.folder import make_folder
from rl_runner.tensors import torch_dtype

CHECKED_OBSERVATIONS = 100

Runner = Callable[[list[np.ndarray]], np.ndarray]


class _Exported(nn.Module):
    """Takes one input for each leaf, in the space's own dtype."""

    def __init__(self, algorithm: Algorithm) -> None:
        super().__init__()
        self.policy = deepcopy(algorithm.policy).requires_grad_(False)
        self.dtypes = [torch_dtype(leaf.dtype) for leaf in algorithm.observation_layout.leaves]

    def forward(self, *observation: Tensor) -> Tensor:
        leaves = tuple(leaf.to(dtype) for leaf, dtype in zip(observation, self.dtypes, strict=True))
        return self.policy(leaves if len(leaves) > 1 else leaves[0])


def export_policy(algorithm: Algorithm, folder: Path, export_format: object) -> Path:
    """Write folder/policy.onnx or policy.pt2, once the file has given the agent's own actions."""
    if export_format not in ("onnx", "pt2"):
        raise InputError(f"export_format must be onnx or pt2, not {export_format!r}.")
    if export_format == "onnx":
        require_extra("onnx", "Export to ONNX", "onnx", "onnxscript", "onnxruntime")
    layout = algorithm.observation_layout
    space = deepcopy(layout.space)
    space.seed(0)
    samples = [space.sample() for _ in range(CHECKED_OBSERVATIONS)]
    columns = zip(*map(layout.split, samples), strict=True)
    inputs = [np.array(c, leaf.space.dtype) for c, leaf in zip(columns, layout.leaves, strict=True)]
    with algorithm.policy.frozen():
        expected = algorithm.policy.choose(layout.stack(samples), Stream(0, "export"))
    with tempfile.TemporaryDirectory() as scratch, _quietly():
        trial = Path(scratch, f"policy.{export_format}")
        run = _write(algorithm, [torch.tensor(leaf[:2]) for leaf in inputs], trial)
        # Neither batch has the traced size.
        actions = [run([leaf[part] for leaf in inputs]) for part in (slice(1), slice(1, None))]
        _require_agreement(np.concatenate(actions), expected)
        path = make_folder(folder, "run_dir") / trial.name
        with atomic_writer(path) as file:
            file.write(trial.read_bytes())
    return path


def _write(algorithm: Algorithm, example: list[Tensor], path: Path) -> Runner:
    """Returns what runs the file that it wrote."""
    batch = torch.export.Dim("batch")
    shapes = (tuple({0: batch} for _ in example),)
    program = torch.export.export(
        _Exported(algorithm).eval(), tuple(example), dynamic_shapes=shapes
    )
    if path.suffix == ".pt2":
        torch.export.save(program, path)
        module = torch.export.load(path).module()
        return lambda leaves: module(*map(torch.tensor, leaves)).detach().numpy()

    import onnxruntime

    names = [leaf.name for leaf in algorithm.observation_layout.leaves]
    torch.onnx.export(
        program,
        f=path,
        input_names=names,
        output_names=["action"],
        dynamic_shapes=shapes,
        dynamo=True,
        external_data=False,
        verbose=False,
    )
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda leaves: session.run(None, dict(zip(names, leaves, strict=True)))[0]


def _require_agreement(actions: np.ndarray, expected: np.ndarray) -> None:
    agrees = (actions.shape, actions.dtype) == (expected.shape, expected.dtype)
    if agrees:
        scale = max(float(np.abs(expected.astype(float)).max()), 1.0)
        wrong = ~np.isclose(
            actions.astype(float), expected.astype(float), rtol=0, atol=1e-4 * scale
        )
        # Rounding can tip a choice between two actions of all but equal value.
        allowed = 0 if expected.dtype.kind == "f" else 1
        agrees = wrong.reshape(len(wrong), -1).any(axis=1).sum() <= allowed
    if not agrees:
        raise RunError("the exported policy does not give the agent's actions, so it was not kept.")


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporters warn at length about their own internals."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)
