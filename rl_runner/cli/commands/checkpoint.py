"""`mode=eval` and `mode=export`: they read a checkpoint, and change nothing that training wrote."""

import secrets
from datetime import datetime
from pathlib import Path
from typing import Any

from rl_runner.analysis.recordings.recorder import recording
from rl_runner.cli.display.terminal import print_result, say
from rl_runner.cli.hydra.compose import Request
from rl_runner.deploy.c.header import summary_of
from rl_runner.deploy.c.trial import find_c_compiler
from rl_runner.deploy.export import CHECKED_OBSERVATIONS, export_policy, ports_of
from rl_runner.deploy.video import Studio, prepare_rendering
from rl_runner.errors import InputError
from rl_runner.evaluation.scores import describe_evaluation
from rl_runner.experiment.evaluating import evaluator_for, plan_to_evaluate, was_chosen_by_its_score
from rl_runner.experiment.planning import plan_from_checkpoint
from rl_runner.experiment.restoring import with_its_policy
from rl_runner.storage.checkpoints import find_checkpoint, read_checkpoint
from rl_runner.storage.folder import RunFolder
from rl_runner.storage.paths import slug
from rl_runner.training.snapshots import config_of

RECORDINGS = "recordings"
_ON_FRESH_EPISODES = "These are fresh episodes, since those that chose this policy flatter it."
_ON_ITS_OWN_EPISODES = "This seed repeats the episodes that chose this policy, which flatter it."


def evaluate_checkpoint(request: Request) -> None:
    """Evaluate under the run's own settings, with the request's on top."""
    overrides = dict(request.keys)
    video, record = take_switch(overrides, "video"), take_switch(overrides, "record")
    if video:
        prepare_rendering()
    path, run_dir = _locate(overrides)
    checkpoint = read_checkpoint(path)
    plan = plan_to_evaluate(checkpoint, overrides)
    algorithm = with_its_policy(plan, checkpoint)
    say(f"Evaluating {path} ({plan.config.algo}, step {checkpoint['global_step']:,})")
    if was_chosen_by_its_score(checkpoint):
        is_replay = plan.config.seed == checkpoint["config"]["seed"]
        say(_ON_ITS_OWN_EPISODES if is_replay else _ON_FRESH_EPISODES)
    stem, folder = new_stem(path.stem), run_dir or path.parent
    studio = Studio(plan.config, folder / "videos", stem) if video else None
    file = folder / RECORDINGS / f"{stem}.csv" if record else None
    recipe = plan.recipe("evaluation")
    for slip in recipe.slips():
        _warn(slip)
    varied = [f"{key}={value}" for key, value in request.scenario.items()]
    with recording(file, plan.config, plan.env.actions, _warn, " ".join(varied)) as recorder:
        metrics = evaluator_for(algorithm, plan.config, recipe).evaluate(
            opened=studio.opened if studio else None, witness=recorder
        )
    scenario = "".join(f"{each}: " for each in varied)
    others: dict[str, Any] = {"scenario": request.scenario} if varied else {}
    length = metrics["eval_length_mean"]
    scores = describe_evaluation(metrics, plan.settings.limits())
    say(f"{scenario}{scores}, of {length:.1f} steps on average")
    if studio is not None:
        say(f"Videos: {studio.folder / stem}-episode*.mp4")
    if recorder is not None:
        say(f"Recording: {recorder.path}\nFigure: {recorder.path.with_suffix('.png')}")
        for name, other in recorder.others.items():
            say(f"Recording of {name}: {other.path}")
        others["recording"] = str(recorder.path)
    print_result(run_dir, path, metrics, **others)


def take_switch(keys: dict[str, Any], name: str) -> bool:
    if not isinstance(value := keys.pop(name, False), bool):
        raise InputError(f"{name} must be true or false, not {value!r}.")
    return value


def new_stem(checkpoint: str) -> str:
    """For the names of one evaluation's files."""
    return f"{slug(checkpoint)}-{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


def _warn(text: str) -> None:
    say(f"warning: {text}")


def export_checkpoint(request: Request) -> None:
    request.require_only("run_dir", "checkpoint", "export_format")
    path, run_dir = _locate(dict(request.keys))
    checkpoint = read_checkpoint(path)
    plan = plan_from_checkpoint(checkpoint, config_of(checkpoint, device="cpu"))
    algorithm = with_its_policy(plan, checkpoint)
    folder = (run_dir or path.parent) / "export"
    columns = plan.config.data_settings.observation, plan.config.data_settings.action
    is_flat = len(plan.env.observations.leaves) == 1 and not plan.env.observations.is_masked
    kind, names = request.keys.get("export_format", "onnx"), columns if is_flat else ((), ())
    file = export_policy(algorithm, folder, kind, names)
    say(f"Wrote {file}")
    is_header = file.suffix == ".h"
    if is_header and find_c_compiler() is None:
        _warn(
            "it was not compared with the agent, for want of a C compiler whose programs run here "
            "(the one that CC names, or else cc, gcc or clang). Call its policy_self_test()."
        )
    else:
        say(f"It gave the agent's actions for {CHECKED_OBSERVATIONS} random observations.")
    if is_header:
        say(summary_of(file.read_text(encoding="ascii")))
    else:
        for side, ports in zip(("in: ", "out:"), ports_of(algorithm), strict=True):
            for name, dtype, shape in ports:
                say(f"  {side} {name}, {dtype} [{', '.join(map(str, ['batch', *shape]))}]")
    print_result(run_dir, path, {}, export_path=str(file))


def _locate(keys: dict[str, Any]) -> tuple[Path, Path | None]:
    """Takes the keys that name a checkpoint. Returns its file, and its run's folder if any."""
    run_dir, name = keys.pop("run_dir", None), str(keys.pop("checkpoint", "last"))
    path = find_checkpoint(run_dir and str(run_dir), name).absolute()
    if run_dir is not None:
        return path, RunFolder(run_dir).path
    around = RunFolder(path.parent.parent)
    return path, around.path if path == around.checkpoint(path.stem) else None
