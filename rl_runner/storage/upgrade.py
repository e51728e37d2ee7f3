"""The one door for stored data: what an earlier release wrote comes out in today's format.

It works on plain mappings in memory, needs no torch, and never writes a file.
"""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from rl_runner.config.keys import flatten, merge, nest
from rl_runner.config.limits import require_small_data
from rl_runner.config.values import plain_data
from rl_runner.errors import InputError

FORMAT_VERSION = 3

Kind = Literal["run", "sweep", "study", "checkpoint"]
Stored = dict[str, Any]


class AddedKey(NamedTuple):
    key: str
    old_value: Any
    """The value that does what runs did before there was such a key."""
    beside: str
    """An older key of the same settings class. It finds the users' subclasses too."""
    unless: str = ""
    """An older key of another settings class that has `beside` too."""
    only_with: str = ""
    """A second older key, where a newer settings class has `beside` alone."""


ADDED_KEYS: list[AddedKey] = [
    AddedKey("algo.encoder", "auto", beside="algo.gamma"),
    AddedKey("algo.layer_norm", False, beside="algo.gamma"),
    AddedKey("algo.weight_decay", 0.0, beside="algo.gamma"),
    AddedKey("algo.critic_hidden_sizes", None, beside="algo.critic_arch"),
    AddedKey("algo.critic_dropout", 0.0, beside="algo.critic_arch"),
    AddedKey("algo.policy_delay", 1, beside="algo.critic_arch", only_with="algo.alpha"),
    AddedKey("init_from", None, beside="seed"),
    AddedKey("callbacks", [], beside="seed"),
    AddedKey("logger", None, beside="seed"),
    AddedKey("stop_at", {}, beside="seed"),
    AddedKey("best_by", "eval_return_mean", beside="seed"),
    AddedKey("success_key", "is_success", beside="seed"),
    AddedKey("label", None, beside="seed"),
    AddedKey("vectorized", False, beside="seed"),
    AddedKey("scenarios", {}, beside="seed"),
    AddedKey("randomize", {}, beside="seed"),
    # Older runs did not, but it changes none of their numbers, and under any value but the default
    # their own commands would no longer name them.
    AddedKey("eval_random", True, beside="seed"),
    AddedKey("algo.action_mask", False, beside="algo.gae_lambda"),
    AddedKey("algo.action_mask", False, beside="algo.target_update_interval"),
    AddedKey("algo.recurrent", None, beside="algo.gae_lambda"),
    AddedKey("algo.recurrent_size", 64, beside="algo.gae_lambda"),
    AddedKey("algo.her", None, beside="algo.n_step"),
    AddedKey("algo.her_goals", 4, beside="algo.n_step"),
    AddedKey("algo.normalize_pixels", False, beside="algo.gamma"),
    AddedKey("algo.normalize_rewards", False, beside="algo.gamma"),
    AddedKey("algo.robust_scaling", False, beside="algo.gamma"),
    AddedKey("algo.alpha_init", 1.0, "algo.critic_arch", "algo.actor_type", "algo.alpha"),
    AddedKey("algo.entropy_per_action", -1.0, "algo.critic_arch", "algo.actor_type", "algo.alpha"),
    AddedKey("algo.prioritized", False, beside="algo.n_step"),
    AddedKey("algo.priority_exponent", 0.6, beside="algo.n_step"),
    AddedKey("algo.importance_exponent", 0.4, beside="algo.n_step"),
    *(
        AddedKey(f"algo.{name}", value, beside)
        for name, value in (
            ("critic_learning_rate", None),
            ("critic_only", []),
            ("central_critic", False),
            ("noise_color", 0.0),
        )
        for beside in ("algo.gae_lambda", "algo.critic_arch")
    ),
    AddedKey("keep_checkpoints", False, beside="seed"),
    AddedKey("data", {}, beside="seed"),
    AddedKey("recorded_seed", None, beside="seed"),
    AddedKey("agent_ids", False, beside="seed"),
    AddedKey("opponents", ["random"], beside="seed"),
]


def upgraded_config(keys: Mapping[str, Any], source: str | Path = "The config") -> Stored:
    """A stored config, in the shape of config.yaml, with the keys that are newer than it."""
    require_small_data(keys, source)
    upgraded_keys = plain_data(keys, str(source))
    present = set(flatten(upgraded_keys))
    for key, old_value, beside, unless, only_with in ADDED_KEYS:
        is_there = any(f"{name}.".startswith(f"{key}.") for name in present)
        if {beside, only_with or beside} <= present and unless not in present and not is_there:
            upgraded_keys = merge(upgraded_keys, nest(key, old_value))
            present.add(key)
    return upgraded_keys


def upgraded(kind: Kind, contents: Stored, path: Path) -> Stored:
    """The contents of a run.json, a sweep.json or a checkpoint. They are changed in place."""
    _require_known_format(contents.get("format_version"), path)
    for older in range(contents["format_version"], FORMAT_VERSION):
        if migrate := _MIGRATIONS.get((kind, older)):
            migrate(contents)
    for holder in _holders_of_configs(kind, contents):
        holder["config"] = upgraded_config(holder["config"], f"The config in {path}")
    contents["format_version"] = FORMAT_VERSION
    return contents


def _holders_of_configs(kind: Kind, contents: Stored) -> Iterator[Stored]:
    if kind == "sweep":
        yield from contents["jobs"].values()
    if kind == "study":
        yield contents
    if kind == "checkpoint":
        yield contents
        if best := contents.get("run", {}).get("best"):
            yield best


def _require_known_format(version: object, path: Path) -> None:
    if not isinstance(version, int) or version < 1:
        raise InputError(
            f"{path} has no format_version: it is damaged, or another program wrote it. "
            "Move it away, or put back a copy from a backup."
        )
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format {version}, and this rl_runner reads up to format "
            f"{FORMAT_VERSION}. Upgrade rl_runner to open it."
        )


def _checkpoint_from_format_1(checkpoint: Stored) -> None:
    if "trainer" not in checkpoint:
        return
    algorithm = checkpoint["trainer"]["algorithm"]
    clocks = ("env_steps", "gradient_steps", "furthest_progress")
    algorithm["_plain"] = {name: algorithm.pop(name) for name in clocks}
    algorithm["acting_noise"] = algorithm.pop("exploration_noise")
    if "epsilon_start" not in checkpoint["config"]["algo"] and not algorithm.get("epsilon", 1):
        del algorithm["epsilon"]  # noisy networks held one, which was always 0
    checkpoint |= {"callbacks": {}, "fingerprint": {}, "native": {"changes": 0, "obstacle": None}}
    speed = checkpoint["run"]["metrics"].get("steps_per_second")
    checkpoint["run"]["seconds"] = checkpoint["global_step"] / speed if speed else 0.0
    checkpoint["trainer"] |= {"routines": {}, "carry": {}}
    if "sampler" in (buffer := checkpoint["trainer"]["buffer"]):
        buffer["sampler"]["skipped"] = []
    else:
        buffer["skipped"] = []
    collector = checkpoint["trainer"]["collector"]
    collector |= {"globals": [{}], "late_attributes": []}
    for env in collector["envs"]:  # it holds one open game, and generators by their attribute
        generators = json.loads(env["generators"] or "{}")
        env["is_seeded"], env["check"] = env["generators"] is None, [*env["check"][:2], [0]]
        env["generators"] = json.dumps({f"env.{name}": s for name, s in generators.items()})
        env |= {"numbers": ("dict", []), "own": {}, "fingerprint": {}, "hidden": []}
        env |= {"attributes": [], "direct": None}


def _checkpoint_from_format_2(checkpoint: Stored) -> None:
    _fold_in_the_epsilon(checkpoint["policy"], "preprocessor.")
    if "trainer" not in checkpoint:
        return
    _fold_in_the_epsilon(checkpoint["trainer"]["algorithm"]["preprocessor"])
    checkpoint["run"] |= {"rows": 0, "waiting": {}}
    if best := checkpoint["run"].get("best"):
        _fold_in_the_epsilon(best["policy"], "preprocessor.")
    if checkpoint["fingerprint"]:  # these have been rearranged since
        noisy = ("network", "target") * ("sigma_init" in checkpoint["config"]["algo"])
        rearranged = ("settings", "preprocessor", "_policy", "model", "_own_sizes", *noisy)
        checkpoint["fingerprint"] |= dict.fromkeys(rearranged)
    for name, part in checkpoint["trainer"]["algorithm"].items():
        if _add_gradient_norms(part) and name in checkpoint["fingerprint"]:
            checkpoint["fingerprint"][name] = None
    checkpoint["fingerprint"].pop("_acting_attribute", None)
    # What an open episode has summed so far is unknown, and NaN keeps it out of the log.
    names = checkpoint["config"].get("log_info", ())
    unknown = {f"info_{name}_{kind}": math.nan for name in names for kind in ("sum", "max")}
    for env in checkpoint["trainer"]["collector"]["envs"]:
        env |= {"info_totals": unknown, "outside": {}, "is_strict": False}
        if "progress" in env:  # a vector or tensor env, which did not save the seeds of its reset
            seeds = ("list", list(range(checkpoint["config"]["num_envs"])))
            env["progress"] = ("dict", [("seeds", seeds), *env["progress"][1]])
    buffer = checkpoint["trainer"]["buffer"]
    if "first_steps" in buffer:  # hindsight, whose rules are read off the steps that it holds
        live = buffer["rewards"][buffer["discounts"] > 0].tolist()
        lowest, highest = min(live, default=math.inf), max(live, default=-math.inf)
        buffer["rules"] = {"live_steps": len(live), "lowest": lowest, "highest": highest}
        buffer["rules"]["best_ends"] = [-math.inf]  # some may have been falls
        buffer["rules"]["is_strict"] = False
    old = checkpoint["trainer"]
    routines = {_ROUTINES[name]: saved for name, saved in old["routines"].items()}
    learner = {name: routines.pop(name) for name in list(routines) if name.endswith("the_actor")}
    if old["carry"]:
        routines["memory"] = {"carry": old["carry"]["0"], "serials": old["carry"]["1"]}
    checkpoint["trainer"] = {
        "step": old["collector"]["global_step"],
        "algorithm": old["algorithm"],
        "source": {"collector": old["collector"], "behaviour": routines},
        "learner": learner,
        **(_replay_as_columns(buffer) if "added" in buffer else _rollout_as_columns(buffer, old)),
    }


def _add_gradient_norms(state: Any) -> bool:
    """To the optimisers in it, if there are any. It is -1 until one is measured."""
    if isinstance(state, dict) and {"square"} <= state.keys() <= {"square", "mean", "steps"}:
        state["gradient_norm"] = state["square"].new_full((), -1)
        return True
    parts = state.values() if isinstance(state, dict) else state if isinstance(state, list) else ()
    return sum(map(_add_gradient_norms, parts)) > 0


def _fold_in_the_epsilon(state: Stored, prefix: str = "") -> None:
    """Observations were divided by the root of their variance plus 1e-8."""
    for name in state:
        if name.startswith(prefix) and name.endswith(".variance"):
            state[name] = state[name] + 1e-8


def _reward_scale(scaler: Stored | None) -> Stored | None:
    if scaler is None:
        return None
    moments = {name: float(value) for name, value in scaler["moments"].items()} | {"peak": 0.0}
    moments["variance"] += 1e-8
    return scaler | {"moments": moments, "ages": [0.0] * len(scaler["returns"]), "waiting": []}


def _replay_as_columns(buffer: Stored) -> Stored:
    columns = {name: buffer.pop(name) for name in ("actions", "rewards")}
    ended, store = buffer.pop("ended"), buffer.pop("store")
    columns["terminated"] = ended & (buffer.pop("discounts") == 0)
    columns["truncated"] = ended & ~columns["terminated"]
    columns |= _valid(ended, buffer["sampler"].pop("skipped"))
    for name in store.keys() & {"observations", "next_observations", "depths"}:
        columns[name] = store.pop(name)
    return {"store": {**store, "added": buffer.pop("added"), "columns": columns}, "picker": buffer}


def _rollout_as_columns(buffer: Stored, trainer: Stored) -> Stored:
    """It had some columns of [steps, envs] by position, and others at full length by name."""
    names = ["actions", "log_probs", "values"]
    memory = ["carry", "serials"] if trainer["carry"] else []
    names += [f"leaf {n}" for n in range(len(buffer["steps"]) - len(names) - len(memory))] + memory
    columns = {name: rows.flatten(0, 1) for name, rows in zip(names, buffer["steps"], strict=False)}
    added = len(columns.get("actions", ()))
    for name in ("rewards", "terminated", "truncated", "final_values"):
        columns[name] = buffer[name].flatten()[:added]
    columns |= _valid(columns["terminated"], buffer["skipped"])
    picker = {"scaler": _reward_scale(buffer["scaler"])}
    return {"store": {"added": added, "columns": columns}, "picker": picker}


def _valid(flags: Any, skipped: list[int]) -> Stored:
    valid = flags.new_ones(len(flags))
    valid[skipped] = False
    return {"valid": valid} if skipped else {}


_ROUTINES = {
    "decide": "deciding",
    "value": "valuing",
    "warm up": "warming_up",
    "explore": "exploring",
    "learn": "without_the_actor",
    "learn with the actor": "with_the_actor",
}


_MIGRATIONS: dict[tuple[Kind, int], Callable[[Stored], None]] = {
    ("checkpoint", 1): _checkpoint_from_format_1,
    ("checkpoint", 2): _checkpoint_from_format_2,
}
"""By the format that each one leaves."""
