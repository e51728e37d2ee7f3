"""TrainConfig, and its other shape: the command line's keys, as in config.yaml."""

from collections.abc import Mapping
from dataclasses import MISSING, InitVar, dataclass, fields, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, cast

from rl_runner.config.data_settings import UPDATES_BEFORE_AN_ENV, UPDATES_OFFLINE, DataSettings
from rl_runner.config.env_variations import checked_ranges, checked_scenarios
from rl_runner.config.hidden_settings import (
    handed_on,
    require_secrets,
    secrets_in,
    values_by_place,
    with_secrets_hidden,
    with_secrets_of,
)
from rl_runner.config.keys import flatten, merge
from rl_runner.config.opponent_names import opponent_names
from rl_runner.config.report_settings import is_a_loss
from rl_runner.config.sb3_names import advice_from_sb3
from rl_runner.config.settings import Settings, setting
from rl_runner.config.values import Rule, convert
from rl_runner.errors import InputError, did_you_mean
from rl_runner.system.given_classes import name_for

AUTO = "auto"
GIVEN_IN_PYTHON = "<env>"
"""An id in these brackets stands for an env that is passed as an object."""
NO_ENV = "<no env>"
LOCATION_KEYS = ("output_dir", "run_dir")
_NOT_STORED = (*LOCATION_KEYS, "preset")
_RATES = ("success_rate", "win_rate", "draw_rate", "loss_rate")
_EVALUATION_METRICS = ("return_mean", "return_std", "length_mean", *_RATES)
_SECTION_FIELDS = ("algo", "env_id", "algo_kwargs", "env_kwargs")


class Origin(NamedTuple):
    """Where a config came from. `replace` keeps it, and it is neither stored nor compared."""

    preset: str | None = None
    inherited: Mapping[str, Any] = {}
    """The algo.* values that the user did not choose: a shipped preset's, or a stored run's."""
    is_stored: bool = False
    """Its values are a run's, so it takes no working defaults."""
    derived: Mapping[str, Any] = {}
    """The algo.* values that were worked out, and the `name` if that was left to `auto`."""
    is_open: bool = False
    """Those are worked out again before a run, unless one has been changed."""
    choice: str = ""
    """What `auto` chose, and why."""
    way_out: str = ""
    """How to do without what `auto` turned on."""
    classes: Mapping[str, type] = {}
    """The class that was given as `algo`, by the name that stands for it."""


_NO_ORIGIN, _NO_DATA = Origin(), DataSettings(updates=0)


@dataclass(frozen=True, kw_only=True)
class TrainConfig(Settings):
    """One experiment. No group file or tuned preset applies to it; `load_config` applies those."""

    algo: str = setting(AUTO, "an algorithm's name; auto: one that suits the env")
    env_id: str = setting(
        GIVEN_IN_PYTHON, "a Gymnasium id, module:Id, module:Class or module:function"
    )
    algo_kwargs: dict[str, Any] = setting({}, "the algo.* keys")
    env_kwargs: dict[str, Any] = setting({}, "the env.* keys, other than id")
    seed: int = setting(0, "the only source of randomness", at_least=0)
    total_timesteps: int = setting(
        100_000, "env steps, over all envs; 0 learns from data.path alone", at_least=0
    )
    data: dict[str, Any] = setting({}, "recorded steps to learn from, as the data.* keys")
    num_envs: int = setting(1, "copies of the training env", at_least=1, at_most=65_536)
    env_workers: int = setting(0, "processes that step the training envs; 0: this one", at_least=0)
    vectorized: bool = setting(False, "take the id's vector entry point where it has both")
    eval_interval: int | None = setting(
        None, "env steps between evaluations; null: a tenth of the run; 0: last only", at_least=0
    )
    eval_episodes: int = setting(10, "episodes in an evaluation", at_least=1, at_most=10**7)
    eval_deterministic: bool = setting(True, "evaluate greedily; false samples")
    eval_epsilon: float = setting(
        0.0, "share of random actions in evaluation", at_least=0, at_most=1
    )
    eval_max_steps: int | None = setting(
        None, "env steps that cut an evaluation episode; null: its limit, else 27,000", at_least=1
    )
    eval_random: bool = setting(True, "at the end, play the evaluation's episodes at random too")
    recorded_seed: int | None = setting(
        None, "a seed whose episodes evaluation avoids; null: that of a recording in data.path"
    )
    scenarios: dict[str, Any] = setting({}, "more evaluation envs, as scenarios.NAME.KEY=VALUE")
    randomize: dict[str, Any] = setting({}, "randomize.ATTRIBUTE=[low,high]: drawn each episode")
    agent_ids: bool = setting(False, "with several agents, each also sees which one it is")
    opponents: tuple[str, ...] = setting(
        ("random",), "whom a game's evaluation plays: random, module:Controller or a run"
    )
    stop_at: dict[str, Any] = setting({}, "finish when an evaluation reaches stop_at.METRIC=VALUE")
    best_by: str = setting(
        "eval_return_mean", "the metric that chooses best.pt; -METRIC: its lowest"
    )
    success_key: str = setting("is_success", "the key in info that means success")
    log_interval: int = setting(1000, "env steps between rows of losses; 0: last only", at_least=0)
    log_info: tuple[str, ...] = setting(
        (), "numbers in info to log: an episode's last, sum and max"
    )
    checkpoint_interval: int = setting(
        0, "env steps between checkpoints, besides the timer's; 0: none", at_least=0
    )
    keep_checkpoints: bool = setting(False, "keep every evaluation's policy, for checkpoint=STEP")
    device: str = setting("auto", "cpu, cuda, cuda:N; auto: a GPU for images only")
    threads: int | Literal["auto"] = setting(
        "auto",
        "CPU threads; auto: the idle cores in native code, and else 1",
        at_least=1,
        at_most=1024,
    )
    compile: bool | Literal["auto"] = setting(
        "auto", "train in native code; auto: where that repays compiling"
    )
    init_from: str | None = setting(None, "a run folder or checkpoint whose weights start this run")
    callbacks: tuple[dict[str, Any], ...] = setting(
        (), "a list of {class: module:Name, kwargs: {}}"
    )
    logger: Literal["wandb", "mlflow"] | None = setting(None, "also log to wandb or mlflow")
    label: str | None = setting(None, "the run's name in reports and lists")
    output_dir: str = setting("outputs", "where new run folders go")
    run_dir: str | None = setting(None, "the exact run folder; null: a new one in output_dir")
    preset: str | None = setting(None, "paper: unset algo.* keys take the published values")
    if TYPE_CHECKING:
        origin: Origin = _NO_ORIGIN
    else:  # as an InitVar, it is no key
        origin: InitVar[Origin] = _NO_ORIGIN

    def __post_init__(self, origin: Origin) -> None:  # type: ignore[override]
        if isinstance(given := cast(object, self.algo), type):
            object.__setattr__(self, "algo", name := name_for(given))
            origin = origin._replace(classes={name: given})
        elif callable(getattr(given, "act", None)) or hasattr(given, "settings_class"):
            raise InputError(
                f"algo takes the class, as in algo={type(given).__name__}, and not an instance. "
                "Give its arguments as algo_kwargs."
            )
        if isinstance(self.data, Mapping) and "observations" in self.data:
            raise InputError("data holds the data.* keys. Pass arrays as train(config, data=...).")
        for key in ("scenarios", "randomize", "data"):
            if getattr(self, key) is None:  # {} would merge with a file's, and so take none out
                object.__setattr__(self, key, {})
        super().__post_init__()
        object.__setattr__(self, "scenarios", checked_scenarios(self.scenarios))
        object.__setattr__(self, "randomize", checked_ranges(self.randomize))
        DataSettings.checked_values(self.data)
        if not self.opponents:
            raise InputError("opponents needs at least one, such as random.")
        if clash := self.scenarios.keys() & self.further_opponents:
            raise InputError(f"{min(clash)} names both a scenario and one of the opponents.")
        if self.preset not in (None, "paper"):
            raise InputError(
                f'TrainConfig takes only preset="paper", and not {self.preset!r}. For the others, '
                'use load_config("algo=NAME", "env=NAME", "preset=NAME").'
            )
        object.__setattr__(self, "origin", origin)
        if self.env_workers > self.num_envs:
            raise InputError(
                f"env_workers={self.env_workers} needs at least as many envs, "
                f"and num_envs is {self.num_envs}."
            )
        if "id" in self.env_kwargs:
            raise InputError("env_kwargs holds an id. Give it as env_id.")
        goals = {name: goal for name, goal in flatten(self.stop_at).items() if goal is not None}
        for name, goal in goals.items():
            self._require_metric("stop_at", name)
            if (number := convert(goal, float, Rule())) is MISSING:
                raise InputError(f"stop_at.{name} must be a number, not {goal!r}.")
            goals[name] = number
        object.__setattr__(self, "stop_at", goals)
        self._require_metric("best_by", self.best_by.removeprefix("-"))
        if goals and self.eval_interval == 0:
            raise InputError("stop_at needs evaluations, and eval_interval=0 leaves only the last.")

    def _require_metric(self, key: str, name: str) -> None:
        infos = [f"info_{n}{kind}_mean" for n in self.log_info for kind in ("", "_sum", "_max")]
        known = [f"eval_{metric}" for metric in (*_EVALUATION_METRICS, *infos)]
        known += [name] * (is_a_loss(name) and bool(self.data))
        metric, _, scenario = name.rpartition("/")
        if metric in known and name not in known:
            if scenario in [*self.scenarios, *self.further_opponents]:
                return
            advice = did_you_mean(scenario, self.scenarios, f"{metric}/", only_if_near=True)
            raise InputError(
                f"{key}: there is no scenario {scenario}. "
                + (advice or f"scenarios.{scenario}.KEY=VALUE adds it.")
            )
        if name not in known:
            known += [f"{each}/{scenario}" for each in known if scenario in self.scenarios]
            advice = did_you_mean(f"{name}_mean" if f"{name}_mean" in known else name, known)
            raise InputError(
                f"{key}: an evaluation has no metric {name}. {advice} "
                "log_info=[NAME] adds eval_info_NAME_mean."
            )

    @classmethod
    def from_keys(cls, keys: Mapping[str, Any], origin: Origin | None = None) -> "TrainConfig":
        """Read the command line's shape, in which `algo` and `env` are sections.

        Without an `origin`, they are taken to be a stored run's.
        """
        rest = with_secrets_of(dict(handed_on()), keys)
        algo, env = _pop_section(rest, "algo"), _pop_section(rest, "env")
        for key in rest:
            if key not in top_level_keys():
                known = [*top_level_keys(), *_SECTION_FIELDS, "env", "mode", "protocol", "preset"]
                advice = (
                    advice_from_sb3(key, known)
                    or did_you_mean(key, known, only_if_near=True)
                    or (
                        f"An algorithm's settings begin with algo., as algo.learning_rate does, "
                        f"and an env's with env.: try algo.{key} or env.{key}, or see --help."
                    )
                )
                raise InputError(f"{key} is not a setting. {advice}")
        if "name" not in algo and origin is None:
            raise InputError("It names no algorithm.")
        if "id" not in env and isinstance(data := rest.get("data"), Mapping) and data:
            env["id"] = NO_ENV
            rest.setdefault("total_timesteps", 0)
        if "id" not in env:
            raise InputError("No env was chosen. Add env=NAME or env.id=ID; --help lists them.")
        name, env_id = algo.pop("name", AUTO), env.pop("id")
        if not isinstance(env_id, str):
            raise InputError(f"env.id must be text, such as CartPole-v1, not {env_id!r}.")
        rest["origin"] = origin or Origin(inherited=algo, is_stored=True)
        return cls(algo=name, env_id=env_id, algo_kwargs=algo, env_kwargs=env, **rest)

    def with_overrides(self, overrides: Mapping[str, Any]) -> "TrainConfig":
        """`overrides` are in the command line's shape. Where the run is written is not kept."""
        keys = with_secrets_of(values_by_place(overrides), self._keys())
        return self.from_keys(merge(keys, overrides))

    @property
    def further_opponents(self) -> list[str]:
        """The names of all but the first, which are as scenarios."""
        return list(opponent_names(self.opponents))[1:]

    @property
    def has_no_env(self) -> bool:
        return self.env_id == NO_ENV

    @property
    def is_offline(self) -> bool:
        """It takes no env step, and its clock counts gradient steps."""
        return self.total_timesteps == 0

    @property
    def data_settings(self) -> DataSettings:
        if not self.data:
            return _NO_DATA
        settings = DataSettings.from_mapping(self.data)
        if settings.updates is not None:
            return settings
        usual = UPDATES_OFFLINE if self.is_offline else UPDATES_BEFORE_AN_ENV
        return replace(settings, updates=usual if settings.path else 0)

    @property
    def data_updates(self) -> int:
        return self.data_settings.updates or 0

    @property
    def starts_trained(self) -> bool:
        """Its policy has learned before its first env step."""
        return self.init_from is not None or bool(self.total_timesteps and self.data_updates)

    @property
    def budget_key(self) -> str:
        """The one that sets its `length`."""
        return "data.updates" if self.is_offline else "total_timesteps"

    @property
    def length(self) -> int:
        """The steps that its clock will count."""
        return self.total_timesteps or self.data_updates

    @property
    def preset_in_force(self) -> str | None:
        """Its own, or the one that the command line applied."""
        return self.preset or self.origin.preset

    @property
    def least_threads(self) -> int:
        return 1 if self.threads == "auto" else self.threads

    @property
    def torch_threads(self) -> int:
        """Torch's sums depend on them, and a compiled run's numbers must not."""
        return 1 if self.compile is True else self.least_threads

    def from_preset(self, preset: str | None) -> "TrainConfig":
        """For a sweep's or a study's stored config, beside which its preset's name is kept."""
        return replace(self, origin=self.origin._replace(preset=preset))

    def reopened(self) -> "TrainConfig":
        """Without the values that `load_config` worked out, unless the user has edited those."""
        derived, values = self.origin.derived, {"name": self.algo, **self.algo_kwargs}
        if not self.origin.is_open or any(values.get(k, MISSING) != v for k, v in derived.items()):
            return self
        return replace(
            self,
            algo=AUTO if "name" in derived else self.algo,
            algo_kwargs={
                key: value for key, value in self.algo_kwargs.items() if key not in derived
            },
            origin=self.origin._replace(derived={}, is_open=False, choice="", way_out=""),
        )

    def with_secrets_of(self, other: "TrainConfig") -> "TrainConfig":
        """For a stored config, which has none, and the `other` that it was stored from."""
        keys = with_secrets_of(values_by_place(other._keys()), self._keys())
        return replace(self.from_keys(keys, self.origin), run_dir=self.run_dir)

    def require_secrets(self) -> None:
        require_secrets(self._keys())

    def to_keys(self) -> dict[str, Any]:
        """What config.yaml holds: everything but secrets, and where the run is written."""
        return with_secrets_hidden(self._keys())

    def hidden_keys(self) -> list[str]:
        return [".".join(place) for place in secrets_in(self._keys())]

    def _keys(self) -> dict[str, Any]:
        values = self.to_mapping()
        return sections_from_fields({k: v for k, v in values.items() if k not in _NOT_STORED})


def top_level_keys() -> list[str]:
    groups = (*_SECTION_FIELDS, "preset")
    return [item.name for item in fields(TrainConfig) if item.name not in groups]


def sections_from_fields(values: Mapping[str, Any]) -> dict[str, Any]:
    """Turn TrainConfig's fields, or some of them, into the command line's shape."""
    rest = dict(values)
    algo, env = _pop_section(rest, "algo_kwargs"), _pop_section(rest, "env_kwargs")
    if "algo" in rest:
        algo = {"name": rest.pop("algo"), **algo}
    if "env_id" in rest:
        env = {"id": rest.pop("env_id"), **env}
    return {"algo": algo, "env": env, **rest}


def _pop_section(values: dict[str, Any], key: str) -> dict[str, Any]:
    section = values.pop(key, None)
    if section is not None and not isinstance(section, Mapping):
        raise InputError(f"{key} must be a mapping of settings, not {section!r}.")
    return dict(section or {})
