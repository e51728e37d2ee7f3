"""What a run tells the program that started it."""

import inspect
import io
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import CodeType
from typing import TYPE_CHECKING, Any, cast

from rl_runner.algorithms.base import Algorithm, UpdateResult
from rl_runner.algorithms.saved_state import is_plain
from rl_runner.config.train_config import TrainConfig
from rl_runner.errors import InputError, did_you_mean
from rl_runner.system.imports import import_listed
from rl_runner.system.object_graph import fingerprint, walk
from rl_runner.system.own_state import has_own_state, restored, stored
from rl_runner.system.signatures import signature_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DOTS_AN_INCH = 110


@dataclass(frozen=True)
class TrainResult:
    run_dir: Path
    checkpoint_path: Path
    metrics: dict[str, float]
    findings: list[str] = field(default_factory=list)
    """What looks wrong, each with its evidence and what to try. Empty for a healthy run."""

    def figure(self) -> "Figure":
        """The evaluation curve in `run_dir`, as a report draws it. pyplot does not know of it."""
        from rl_runner.analysis.results import curve_figure

        figure = curve_figure(self.run_dir)
        # IPython shows a Figure as a picture only once pyplot has chosen a backend.
        vars(figure)["_repr_png_"] = partial(_png_of, figure)
        return figure

    def _repr_png_(self) -> tuple[bytes, dict[str, int]] | None:
        """IPython shows the text instead, if the folder is gone."""
        with suppress(InputError):
            return _png_of(self.figure())
        return None


def _png_of(figure: "Figure") -> tuple[bytes, dict[str, int]]:
    """With twice the pixels that it is shown at, for dense screens."""
    figure.savefig(png := io.BytesIO(), format="png", dpi=2 * _DOTS_AN_INCH)
    return png.getvalue(), {"width": round(figure.get_figwidth() * _DOTS_AN_INCH)}


@dataclass(frozen=True)
class CollectResult:
    num_env_steps: int
    episodes: list[dict[str, float]]
    """The episodes that ended in these steps, each with its episode_* metrics."""


@dataclass(frozen=True)
class Progress:
    global_step: int
    total_timesteps: int
    total_gradient_steps: int
    run_dir: Path
    request_stop: Callable[[str], None] = field(repr=False, compare=False)
    """Ends the run after the current step, with its last evaluation and checkpoint."""
    config: TrainConfig = field(repr=False, compare=False)
    algorithm: Algorithm = field(repr=False, compare=False)
    set_env_attr: Callable[[str, Any], None] = field(repr=False, compare=False)
    """Sets an attribute of every training env, or of its wrapper. A resume keeps it."""
    log: Callable[[Mapping[str, Any]], None] = field(repr=False, compare=False)
    """Writes a row of the callback's own numbers, at this step."""


class Callback:
    """Override any of these. With `state_dict` and `load_state_dict`, it is saved with the run."""

    def on_train_start(self, progress: Progress) -> None:
        pass

    def on_collect_end(self, progress: Progress, result: CollectResult) -> None:
        """After a rollout, or after `train_frequency` steps."""

    def on_update_end(self, progress: Progress, result: UpdateResult) -> None:
        """After each call of the algorithm's `update`."""

    def on_log(self, progress: Progress, row: dict[str, float]) -> None:
        """For each row that goes to metrics.jsonl."""

    def on_eval_end(self, progress: Progress, result: dict[str, float]) -> None:
        pass

    def on_train_end(self, progress: Progress, result: TrainResult) -> None:
        pass


_HOOKS = [name for name in vars(Callback) if name.startswith("on_")]
_OURS_FOR_SB3S = {
    "on_training_start": "on_train_start",
    "on_rollout_start": "on_update_end",
    "on_step": "on_collect_end",
    "on_rollout_end": "on_collect_end",
    "on_training_end": "on_train_end",
}
_MEANS_TO_STEER = ("algorithm", "set_env_attr", "set_wrapper_attr", "unwrapped")
_THE_WAY = f"Subclass rl_runner.Callback, and override any of {', '.join(_HOOKS)}."


def checked_callbacks(given: Any) -> list[Callback]:
    """Refuses what a run would never call, or could call only to fail."""
    if not isinstance(given, Iterable) or isinstance(given, str) or _has_a_hook(given):
        raise InputError(
            f"callbacks must be a list, as in learn([MyCallback()]), not {_name_of(given)}."
            + " A new run takes its total_timesteps from its config."
            * isinstance(given, int | float)
        )
    for callback in (callbacks := list(given)):
        name = _name_of(callback)
        if isinstance(callback, type):
            raise InputError(f"The callback {name} is a class. Pass an instance: {name}().")
        _require_known_hooks(type(callback))
        if hasattr(callback, "state_dict") != hasattr(callback, "load_state_dict"):
            raise InputError(f"The callback {name} needs both state_dict and load_state_dict.")
        if not (_has_a_hook(callback) or has_own_state(callback) or _is_blank(callback)):
            raise InputError(
                f"{name} is given as a callback, and would never be called. {_THE_WAY}"
            )
        for hook in _HOOKS:
            if (method := _own_hook(callback, hook)) is not None:
                _require_callable_as(hook, method, name)
    return callbacks


def configured_callbacks(config: TrainConfig) -> list[tuple[type[Callback], dict[str, Any]]]:
    """Each class of the config's, with its keyword arguments."""
    listed = import_listed(config.callbacks, Callback, "callbacks")
    for kind, _ in listed:
        _require_known_hooks(kind)
    return listed


def _has_a_hook(callback: Any) -> bool:
    return any(_own_hook(callback, hook) is not None for hook in _HOOKS)


def _own_hook(callback: Any, hook: str) -> Any:
    method = getattr(callback, hook, None)
    return None if getattr(method, "__func__", method) is getattr(Callback, hook) else method


def _is_blank(callback: Any) -> bool:
    """It has no method that could have been meant to run."""
    methods = inspect.getmembers(type(callback), inspect.isfunction)
    own = [name for name, _ in methods if name == "__call__" or not name.startswith("__")]
    return isinstance(callback, Callback) and {*own} <= {*_HOOKS}


def _name_of(callback: Any) -> str:
    is_a_value = isinstance(callback, str | int | float | None)
    return repr(callback) if is_a_value else getattr(callback, "__name__", type(callback).__name__)


def _require_known_hooks(kind: type) -> None:
    """A method that looks like a hook must be ours, or a helper that the class calls itself."""
    methods = dict(inspect.getmembers(kind, inspect.isroutine))
    strangers = [
        name
        for name in methods
        if (name.startswith("on_") and name not in _HOOKS)
        or name.removeprefix("_") in _OURS_FOR_SB3S
    ]
    used = _names_used_by(kind, but_for=strangers)
    if never := [name for name in strangers if name not in used]:
        name = min(never, key=lambda name: not name.endswith("on_step"))
        ours = _OURS_FOR_SB3S.get(name.removeprefix("_"))
        hint = f"The nearest of ours is {ours}." if ours else did_you_mean(name, _HOOKS)
        raise InputError(
            f"The callback {kind.__name__} has {name}, which no run calls. {hint} {_THE_WAY} "
            "If it is a helper of your own, rename it."
        )


def _names_used_by(kind: type, but_for: Sequence[str] = ()) -> set[str]:
    return {
        name
        for parent in kind.__mro__
        for caller, method in vars(parent).items()
        if caller not in but_for and inspect.isfunction(method)
        for name in _names_in(getattr(inspect.unwrap(method), "__code__", None))
    }


def _can_steer(callback: Callback) -> bool:
    """One that only watches may start afresh, or be left out, and the run is the same."""
    is_ours = type(callback).__module__.startswith("rl_runner.")
    return not is_ours and not _names_used_by(type(callback)).isdisjoint(_MEANS_TO_STEER)


def _names_in(code: object) -> list[str]:
    if not isinstance(code, CodeType):
        return []
    return [*code.co_names, *(name for inner in code.co_consts for name in _names_in(inner))]


def _require_callable_as(hook: str, method: Any, name: str) -> None:
    """Otherwise a wrong on_train_end would show only after all the training."""
    arguments = list(signature_of(getattr(Callback, hook)).parameters)
    try:
        signature_of(method, follow_wrapped=False).bind(*arguments[1:])
        fits = not (inspect.iscoroutinefunction(method) or inspect.isgeneratorfunction(method))
    except ValueError:  # a built-in, which tells no signature
        fits = True
    except TypeError:
        fits = False
    if not fits:
        raise InputError(f"{name}.{hook} must be a plain `def {hook}({', '.join(arguments)})`.")


class Hooks:
    """A run's callbacks: those that were `given` in Python, then those of its config.

    For each stage it has the methods that do something, so the others cost a run nothing.
    """

    def __init__(self, config: TrainConfig, given: Sequence[Callback]) -> None:
        listed = configured_callbacks(config)
        configured = [made(**deepcopy(kwargs)) for made, kwargs in listed]
        callbacks = checked_callbacks([*given, *configured])
        self._watched = set(map(id, [*filter(_can_steer, given), *configured]))
        names = [type(callback).__name__ for callback in callbacks]
        self._by_name = {
            name + "'" * names[:index].count(name): callbacks[index]
            for index, name in enumerate(names)
        }

        def methods(name: str) -> list[Callable[..., None]]:
            return [own for each in callbacks if (own := _own_hook(each, name)) is not None]

        self.on_train_start = methods("on_train_start")
        self.on_collect_end = methods("on_collect_end")
        self.on_update_end = methods("on_update_end")
        self.on_log = methods("on_log")
        self.on_eval_end = methods("on_eval_end")
        self.on_train_end = methods("on_train_end")
        self.doubts: list[str] = []
        """What `load_state_dict` could not bring back."""

    def state_dict(self, warn: Callable[[str], None]) -> dict[str, Any]:
        """A callback that fails here does not cost the run its checkpoint."""
        states: dict[str, Any] = {}
        for name, callback in self._by_name.items():
            if has_own_state(callback):
                try:
                    states[name] = {
                        "state": stored(cast(Any, callback).state_dict(), f"{name}.state_dict()")
                    }
                except Exception as error:
                    states[name] = {}
                    warn(f"The callback {name} is not saved: {error}.")
            elif id(callback) in self._watched:
                states[name] = {"fingerprint": _fingerprint(callback)}
        return states

    def load_state_dict(self, states: dict[str, Any]) -> None:
        for name in {**states, **self._by_name}:
            callback, saved = cast(Any, self._by_name.get(name)), states.get(name)
            if has_own_state(callback) and saved and "state" in saved:
                callback.load_state_dict(restored(saved["state"]))
            elif callback is None:
                self.doubts.append(f"the callback {name} was not given again")
            elif has_own_state(callback):
                self.doubts.append(f"the checkpoint has no state of the callback {name}")
            elif saved is not None:
                before, now = saved.get("fingerprint", {}), _fingerprint(callback)
                if lost := [key for key in now if before.get(key) != now[key]]:
                    self.doubts.append(
                        f"{name}.{lost[0]} starts afresh, since that callback has no state_dict"
                    )


def _fingerprint(callback: Callback) -> dict[str, int]:
    attributes = getattr(callback, "__dict__", {})
    return fingerprint(walk({n: v for n, v in attributes.items() if is_plain(v)}))
