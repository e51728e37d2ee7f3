"""The rules of docs/architecture.md that `lint-imports` cannot see."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SOURCES = sorted((ROOT / "rl_runner").rglob("*.py"))
FOLDERS = {file.parent.name for file in (ROOT / "rl_runner").glob("*/__init__.py")}


def test_few_modules_stand_loose():
    assert len(list((ROOT / "rl_runner").glob("[!_]*.py"))) <= 4


def test_every_folder_is_in_the_manual_and_has_its_tests():
    page = (ROOT / "docs" / "architecture.md").read_text()
    assert {name for name in FOLDERS if f"`{name}/`" not in page} == set()
    tested = {file.parent.name for file in (ROOT / "tests").glob("*/test_*.py")}
    assert tested ^ FOLDERS == {"promises"}


@pytest.mark.parametrize(
    ("home", "pattern"),
    [
        ("hydra_internals.py", r"\bhydra(_plugins)?(\.\w+)*\._[a-z]"),
        ("torch_internals.py", r"\b(torch|nn)(\.\w+)*\._[A-Za-z]|\._(schema|cdata|version)\b"),
    ],
)
def test_a_librarys_private_names_live_in_one_module(home, pattern):
    assert [file.name for file in SOURCES if re.search(pattern, file.read_text())] == [home]
