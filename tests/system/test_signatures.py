"""A user's annotations are never evaluated to learn a function's arguments."""

import sys

from rl_runner.system.signatures import signature_of


def test_an_annotation_may_name_what_is_not_defined():
    needed = "" if sys.version_info >= (3, 14) else "from __future__ import annotations\n"
    exec(needed + "def make(size: OnlyForTypeCheckers, walls=2) -> Env: ...", module := {})
    assert list(signature_of(module["make"]).parameters) == ["size", "walls"]
