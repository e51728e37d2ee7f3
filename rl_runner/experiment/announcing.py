"""What a run says as it starts."""

from typing import Any

from rl_runner.experiment.planning import Plan
from rl_runner.models.encoders import describe_encoder
from rl_runner.training.supervisor import Supervisor


def announce(run: Supervisor, plan: Plan, checkpoint: Any, changes: dict[str, str]) -> None:
    config = plan.config
    if checkpoint is None and config.origin.choice:
        run.note(config.origin.choice)
    if run.algorithm.learns:
        run.note(_opening(run, plan, checkpoint))
    else:
        run.note(
            f"Evaluating {config.algo} on {config.env_id} (seed {config.seed}) in {run.folder.path}"
        )
    if checkpoint is None and plan.dataset is not None:
        run.note("\n".join([*plan.dataset.account, _use_of_data(plan)]))
    if checkpoint is None and run.algorithm.learns:
        run.note(_describe_networks(run, plan))
    if hidden := config.hidden_keys():
        run.note(f"Not stored, as secret, so give it again to resume: {', '.join(hidden)}")
    for key, change in changes.items():
        run.note(f"Changed from here on: {key}: {change}")
    if config.device != "cpu":
        run.note(
            "A GPU does not repeat its sums bit for bit, so a seed fixes this run only roughly."
        )
    for note in plan.env.notes:
        run.note(note)
    for warning in plan.env.warnings:
        run.warn(warning)
    if left := plan.compilation.left_to_torch:
        run.note(
            f"Native code hands these operations back to torch, which is slower: {', '.join(left)}."
        )
    if plan.compilation.obstacle:
        run.warn(f"Running eagerly, which is slower: {plan.compilation.obstacle}.")


def _opening(run: Supervisor, plan: Plan, checkpoint: Any) -> str:
    config = plan.config
    facts = [f"seed {config.seed}", config.device, "native" if config.compile else "eager"]
    if checkpoint is None:
        origin = config.origin
        unnamed = "settings that follow from the env" if origin.derived else "no preset"
        facts.insert(1, f"preset {config.preset_in_force}" if config.preset_in_force else unnamed)
    verb, span = ("Training", "for")
    if checkpoint is not None:
        verb, span = "Resuming", f"from step {checkpoint['global_step']:,} of"
    source, unit = config.env_id, "steps"
    if config.is_offline:
        source, unit = config.data["path"], "gradient steps"
    return (
        f"{verb} {config.algo} on {source} {span} {run.trainer.total_steps:,} {unit} "
        f"({', '.join(facts)}) in {run.folder.path}"
    )


def _use_of_data(plan: Plan) -> str:
    config, data = plan.config, plan.config.data_settings
    if config.has_no_env:
        return "A tenth is held out. Without an env, nothing is known of the policy's return."
    if config.is_offline:
        return f"{config.env_id} serves only for evaluation."
    return (
        f"It makes {data.updates:,} updates on the data before the first env step, and then takes "
        f"{data.share:.0%} of each batch from it."
    )


def _describe_networks(run: Supervisor, plan: Plan) -> str:
    encoder = describe_encoder(plan.env.observations.plain, plan.settings.encoder)
    start = f", from the weights in {plan.parent.path}" if plan.parent else ""
    weights = {id(weight): weight for weight in run.weights.trained.values()}.values()
    count = sum(weight.numel() for weight in weights if weight.requires_grad)
    return f"Encoder: {encoder}. {count:,} parameters learn{start}."
