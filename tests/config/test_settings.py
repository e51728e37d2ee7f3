"""A setting is checked against its whole annotation, or its class is refused."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Optional

import numpy as np
import pytest

from rl_runner import InputError
from rl_runner.algorithms import DQN, setting


def settings_with(annotation):
    @dataclass(frozen=True, kw_only=True)
    class Mine(DQN.settings_class):
        mine: annotation = setting(None, "a setting of the user's own", at_least=0)

    return Mine


@pytest.mark.parametrize(
    ("annotation", "given", "kept", "refused"),
    [
        (tuple[float, float], [1, "2e-1"], (1.0, 0.2), [[1, 2, 3], [1], [1, -1], "12", 1]),
        (tuple[str, int], ["a", 2.0], ("a", 2), [[2, "a"]]),
        (tuple[int, ...], [], (), [[1.5]]),
        (list[int], (1, 2), [1, 2], [["a"], "12", [True], {1: 2}]),
        (Sequence[float], [1], [1.0], [[None]]),
        (list[tuple[int, bool]], [[1, True]], [(1, True)], [[[1, 1]], [1, True]]),
        (dict[str, float], {"a": 1}, {"a": 1.0}, [{"a": "b"}, {1: 1}, {"a": -1}, [1]]),
        (Mapping[str, list[Any]], {"a": [None, ""]}, {"a": [None, ""]}, [{"a": 1}]),
        (Path | None, "a/b", Path("a/b"), [1]),
        (list, [1, "a"], [1, "a"], ["a"]),
        (Literal[1, 2, "auto"], 2, 2, [3, "2", 2.5]),
        (Optional[list[str]], None, None, [[1]]),  # noqa: UP045
    ],
)
def test_the_whole_annotation_is_checked(annotation, given, kept, refused):
    settings = settings_with(annotation)
    made = settings(mine=given)
    assert repr(made.mine) == repr(kept)
    assert settings.from_mapping(made.to_mapping()) == made
    for value in refused:
        with pytest.raises(InputError, match=r"algo\.mine must be"):
            settings(mine=value)


def test_a_refusal_says_the_length():
    with pytest.raises(InputError, match=r"a list of 2 \(a number \(at least 0\); text\)"):
        settings_with(tuple[float, str])(mine=[1])


@pytest.mark.parametrize(
    "annotation", [Any, np.ndarray, set[int], Callable[[], int], list[bytes], int | complex]
)
def test_an_annotation_that_cannot_be_checked_is_refused_with_its_class(annotation):
    with pytest.raises(InputError, match=r"Mine\.mine is annotated"):
        settings_with(annotation)
