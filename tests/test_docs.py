"""The manual says what the code does."""

import re
from dataclasses import fields
from pathlib import Path

import pytest

from rl_runner import registry
from rl_runner.config.train_config import top_level_keys
from rl_runner.envs.making.atari import AtariSettings

DOCS = Path(__file__).parent.parent / "docs"
PAGES = [DOCS.parent / "README.md", *sorted(DOCS.rglob("*.md"))]


def text_of(path):
    return path.read_text(encoding="utf-8")


def anchors_of(path):
    headings = re.findall(r"^#+ (.+)$", text_of(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(DOCS.parent)))
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text_of(page)):
        path = page.parent / target if target else page
        assert path.exists(), target
        assert not anchor or anchor in anchors_of(path), f"{target}#{anchor}"


@pytest.mark.parametrize("spec", registry.list_algorithm_specs(), ids=lambda spec: spec.name)
def test_every_setting_of_an_algorithm_is_listed(spec):
    bases = [
        b.name for b in registry.list_algorithm_specs() if issubclass(spec.algorithm, b.algorithm)
    ]
    pages = ["README", *bases]
    text = "".join(text_of(DOCS / "algorithms" / f"{name}.md") for name in pages)
    assert [item.name for item in fields(spec.settings) if f"`{item.name}`" not in text] == []


def test_every_other_key_is_listed():
    keys = {"configuration": top_level_keys(), "atari": [f.name for f in fields(AtariSettings)]}
    for page, names in keys.items():
        assert [name for name in names if f"`{name}`" not in text_of(DOCS / f"{page}.md")] == []
